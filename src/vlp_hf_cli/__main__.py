import sys

from vlp_hf_cli import main

if __name__ == "__main__":
    sys.exit(main())
