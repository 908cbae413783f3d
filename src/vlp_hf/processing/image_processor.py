"""What our image processors share."""

from typing import Any, ClassVar

from transformers import BaseImageProcessor

from vlp_hf.errors import require_settings

_WRITTEN_ON_SAVING = frozenset({"image_processor_type", "processor_class", "auto_map"})


class StrictImageProcessor(BaseImageProcessor):
    """Refuses a setting that it would not read, such as `do_resize`. transformers' own base class keeps any."""

    setting_names: ClassVar[frozenset[str]]
    bit_depth: int | None = None  # of images of wide integers

    def __init__(self, **settings: Any) -> None:
        require_settings(type(self).__name__, settings.keys() - _WRITTEN_ON_SAVING, self.setting_names)
        super().__init__(**settings)

    @classmethod
    def from_dict(cls, image_processor_dict: dict[str, Any], **kwargs: Any) -> Any:
        """A file may be another library's, and hold settings of that one."""
        names = cls.setting_names | _WRITTEN_ON_SAVING
        saved = {name: value for name, value in image_processor_dict.items() if name in names}
        given = {name: kwargs.pop(name) for name in cls.setting_names & kwargs.keys()}
        return super().from_dict(saved | given, **kwargs)
