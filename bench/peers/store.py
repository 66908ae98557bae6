"""A MinIO server on loopback that holds one input."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from entrants import ACCESS_KEY, REGION, SECRET_KEY
from pyarrow.fs import S3FileSystem, copy_files

BUCKET = "input"


@contextmanager
def serving(folder: Path, cache: Path) -> Iterator[str]:
    """Gives the endpoint."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with TemporaryDirectory(dir=cache) as home:
        environment = {"HOME": home, "MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        environment |= {f"MINIO_{feature}": "off" for feature in ["BROWSER", "UPDATE", "CALLHOME_ENABLE"]}
        command = [str(cache / "minio/bin/minio"), "server", "--quiet", "--address", address, f"{home}/objects"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until_ready(f"http://{address}")
                keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "region": REGION}
                client = S3FileSystem(endpoint_override=f"http://{address}", allow_bucket_creation=True, **keys)
                client.create_dir(BUCKET)
                copy_files(str(folder), BUCKET, destination_filesystem=client)
                yield f"http://{address}"
            finally:
                server.kill()


def wait_until_ready(endpoint: str) -> None:
    for _ in range(300):
        with suppress(OSError), urlopen(f"{endpoint}/minio/health/cluster", timeout=5):
            return
        time.sleep(0.2)
    raise RuntimeError("MinIO did not start")
