from tests.recording.disks import small_disk

__all__ = ["small_disk"]
