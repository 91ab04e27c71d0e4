"""Where a job's results go."""

import tempfile
from pathlib import Path

from confsft import storage
from confsft.errors import UserError
from jobs import ray_cluster


def default_output(name: str) -> str:
    temporary = ray_cluster.is_temporary(Path.cwd())
    return str((Path.home() / "confsft-runs" if temporary else Path("runs")) / name)


def writable_output(output: str) -> str:
    """An absolute path or a URI that can be written, and that outlasts the job."""
    try:
        if storage.is_uri(output):
            storage.write_bytes(probe := f"{output.rstrip('/')}/.writable", b"")
            storage.remove(probe)
            return output.rstrip("/")
        path = Path(output).expanduser().resolve()
        tempfile.TemporaryFile(dir=nearest(path)).close()
    except (OSError, ImportError, ValueError) as error:
        raise UserError(f"The output {output} cannot be written: {error}. Give another.") from None
    if ray_cluster.is_temporary(path):
        raise UserError(
            f"The output {path} is inside Ray's temporary copy of the working directory, which is "
            "deleted with the job. Give an absolute path outside it, or a storage URI."
        )
    return str(path)


def nearest(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
