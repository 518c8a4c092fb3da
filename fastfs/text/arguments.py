from fastfs.arguments import as_list, check_count, check_iterable, check_path, check_type

__all__ = ["as_list", "check_count", "check_iterable", "check_path", "check_type"]
