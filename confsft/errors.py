"""The errors that are reported without a traceback."""

import errno


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)
