"""Talking to the Hugging Face hub without waiting for ever or repeating a token."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxgeom_kernels.errors import option
from jaxgeom_models.errors import ModelError

REACH_SECONDS = 10.0
_TOKEN = re.compile(r"\bhf_[A-Za-z0-9_]*?[A-Za-z0-9]{30,}")


def hub_is_silent(repository: str, kind: str) -> bool:
    """Whether the hub gives no answer in time. Its own downloads would wait without a limit."""
    import huggingface_hub
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

    try:
        # A refusal is an answer, and offline mode waits for nothing: the download explains both.
        with suppress(HfHubHTTPError, HFValidationError, OfflineModeIsEnabled):
            huggingface_hub.repo_info(repository, repo_type=kind, timeout=REACH_SECONDS)
    except Exception:  # The HTTP client, and so its errors, differ between hub versions.
        return True
    return False


def without_tokens(text: str) -> str:
    """For messages that quote a server, a library or the command line."""
    return _TOKEN.sub("hf_…", text)


def download_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def cached_folder(repository: str) -> Path | None:
    """Where an earlier download put a model. The hub is not asked."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repository, "config.json")
    return Path(config).parent if isinstance(config, str) else None


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(_nearest(folder)).free


def same_disk(first: Path, second: Path) -> bool:
    return _nearest(first).stat().st_dev == _nearest(second).stat().st_dev


def _nearest(folder: Path) -> Path:
    """The folder, or its first parent that exists."""
    return next(each for each in (folder, *folder.resolve().parents) if each.exists())


def download_model(
    repository: str, commit: str | None, patterns: Sequence[str], quiet: bool = False
) -> Path:
    """The folder with these files of a model; the cached one if the hub cannot be reached."""
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": quiet or None})

    instead = f"or give {option('model')} a local folder."
    try:
        return Path(
            snapshot_download(
                repository,
                revision=commit,
                allow_patterns=list(patterns),
                ignore_patterns="*/*",
                local_files_only=hub_is_silent(repository, "model"),
                tqdm_class=Bar,
            )
        )
    except errors.GatedRepoError as error:
        raise ModelError(
            f"{repository} is gated: accept its licence at https://huggingface.co/{repository} "
            f"and run `hf auth login`, or give {option('model')} an open model or a local folder."
        ) from error
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise ModelError(
            f"{repository} is neither a folder nor a model you can read on the hub; check the "
            "name, and run `hf auth login` if it is private."
        ) from error
    except Exception as error:  # The hub's client passes on those of HTTP, proxies and the disk.
        for each in (error, error.__cause__):  # It reports some refusals as a lost connection.
            if (status := getattr(getattr(each, "response", None), "status_code", 0)) in (401, 403):
                raise ModelError(
                    f"The hub refused access to {repository} ({status}); let your token read "
                    "gated repositories at https://huggingface.co/settings/tokens, or run "
                    "`hf auth login` with another."
                ) from error
        if isinstance(error, errors.LocalEntryNotFoundError):
            raise ModelError(
                f"{repository} is neither a folder nor wholly cached, and the Hugging Face hub "
                f"cannot be reached; check the connection and HF_HUB_OFFLINE, {instead}"
            ) from error
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise ModelError(
            f"{repository} could not be downloaded ({cause}); check the connection, your access "
            f"(`hf auth login`) and the disk of HF_HOME, {instead}"
        ) from error
