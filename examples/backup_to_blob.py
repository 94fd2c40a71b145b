"""Back up a file to Azure Blob Storage, over a connection that may break.

pip install azure-storage-blob
export AZURE_STORAGE_CONNECTION_STRING=...
python examples/backup_to_blob.py FILE CONTAINER
"""

import argparse
import os
from contextlib import suppress
from pathlib import Path

from azure.core.exceptions import ResourceExistsError
from azure.storage.blob import ContainerClient

import onceward
from onceward import detect

policy = onceward.retry(on=detect.azure_storage, attempts=6, deadline=3600)


def back_up(path: Path, container: ContainerClient) -> None:
    with suppress(ResourceExistsError):
        policy.call(container.create_container)
    with path.open("rb") as file:
        # The file is an argument, so the policy rewinds it before each new attempt.
        # Overwriting makes a repeat harmless when only the reply was lost.
        policy.call(container.upload_blob, path.name, file, overwrite=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Back up a file to Azure Blob Storage.")
    parser.add_argument("file", type=Path)
    parser.add_argument("container")
    arguments = parser.parse_args()
    if not arguments.file.is_file():
        parser.error(f"{arguments.file} is not a file")
    if not (account := os.environ.get("AZURE_STORAGE_CONNECTION_STRING")):
        parser.error("set AZURE_STORAGE_CONNECTION_STRING to your account's connection string")

    # Without retry_total=0, the SDK's own retries would multiply the policy's.
    with ContainerClient.from_connection_string(
        account, arguments.container, retry_total=0
    ) as container:
        back_up(arguments.file, container)
    print(f"Backed up {arguments.file.name} to {arguments.container}")


if __name__ == "__main__":
    main()
