"""A real S3 server."""

import http.client
import os
import signal
import uuid
from contextlib import closing

import botocore.session

from tests.support.servers import Server, find_program


class Minio(Server):
    stop_signal = signal.SIGKILL
    key = "tester-key-id"
    secret = "s3-s3cret-word"

    def command(self):
        program = find_program("minio", "micromamba create -p .tools -c conda-forge minio-server")
        folders = ["--certs-dir", "certs", "--config-dir", "config"]
        return [program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", *folders, "data"]

    def environment(self):
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.key,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            # Accept a data folder on the root disk.
            "MINIO_CI_CD": "on",
        }

    def is_ready(self):
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200
        except OSError:
            return False

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def prepare(self):
        # Plain botocore, so that tests see the bucket through other code than the store's.
        self.client = botocore.session.Session().create_client(
            "s3", "us-east-1", endpoint_url=self.url, aws_access_key_id=self.key, aws_secret_access_key=self.secret
        )

    def new_bucket(self):
        """An empty bucket, as a ready `storage.results` setting."""
        bucket = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=bucket)
        return {
            "type": "s3",
            "bucket": bucket,
            "endpoint_url": self.url,
            "region": "us-east-1",
            "key": self.key,
            "secret": self.secret,
        }

    def keys(self, bucket):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [found["Key"] for page in pages for found in page.get("Contents", [])]

    def uploads(self, bucket):
        """The keys of multipart uploads that were neither completed nor aborted."""

        def listed(prefix):
            page = self.client.list_multipart_uploads(Bucket=bucket, Prefix=prefix)
            return [upload["Key"] for upload in page.get("Uploads", [])]

        # Without a key, MinIO lists the uploads of all buckets.
        return [key for candidate in sorted(set(listed(""))) for key in listed(candidate)]
