"""Region sources that tie their regions to words. They need both networks and processors, so they lie above both."""

from vlp_hf.sources.open_vocabulary import OpenVocabularySource
from vlp_hf.sources.whole_image import WholeImageSource

__all__ = ["OpenVocabularySource", "WholeImageSource"]
