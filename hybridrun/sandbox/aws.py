"""The sandbox's AWS: one HTTP endpoint with moto behind it, and an account that is set up."""

import json
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.s3.models import s3_backends
from werkzeug import Request, Response
from werkzeug.serving import make_server

from hybridrun.cloud.aws.provider import IMAGE_PARAMETER
from hybridrun.model.inventory import Aws
from hybridrun.sandbox import ec2, prices
from hybridrun.sandbox.hosts import Host
from hybridrun.sandbox.instances import Instances

REGIONS = ("us-east-1", "us-west-2")
BUCKET = "hybridrun-sandbox"
KEY = "sandbox"


def safe_environment(endpoint_url: str) -> dict[str, str]:
    """Ours, with no way to a real account or to a metadata address."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "HYBRIDRUN_")) and not name.lower().endswith("_proxy")
    }
    return kept | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": KEY,
        "AWS_ENDPOINT_URL": endpoint_url,
    }


class StandInAws:
    def __init__(self, folder: Path, address: str, boot: Callable[[Path, str], Host]) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server(address, 0, self._answer, threaded=True)
        self.url = f"http://{address}:{server.port}"
        self.instances = Instances(folder, self.url, boot)
        self._moto = DomainDispatcherApplication(create_backend_app)
        ec2.teach_moto(self.instances)
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].create_bucket(BUCKET, REGIONS[0])
        self._images = {region: _set_up(region) for region in REGIONS}
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def _answer(self, environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        request = Request(environ)
        signed_for = request.headers.get("Authorization", "").partition("/aws4_request")[0]
        region, service = ["", "", *signed_for.split("/")][-2:]
        app: Any = self._moto
        match request.path.split("/")[1:]:
            case ["_metadata", instance, "latest", *path]:
                app = self._metadata(request, instance, "/".join(path))
            case _ if service != "s3" and not _is_our_user(environ):
                # Whoever launches an instance runs user data as us.
                app = Response("This sandbox is another user's.", 403)
            case ["_sandbox", "preempt", instance]:
                found = self.instances.preempt(instance, float(request.args["notice"]))
                app = Response(status=200 if found else 404)
            case _ if service == "pricing":
                app = _json({"PriceList": prices.price_list()})
            case _ if service == "ssm" and region in self._images:
                app = self._parameter(request, region)
            case _ if service == "ec2":
                with self.instances.lock:
                    return list(app(environ, respond))
        reply: Iterable[bytes] = app(environ, respond)
        return reply

    def _parameter(self, request: Request, region: str) -> Response:
        """moto lets nobody store a parameter under /aws."""
        if request.get_json(force=True).get("Name") != IMAGE_PARAMETER:
            return _json({"__type": "ParameterNotFound"}, 400)
        return _json({"Parameter": {"Name": IMAGE_PARAMETER, "Value": self._images[region]}})

    def _metadata(self, request: Request, instance: str, path: str) -> Response:
        token = f"token-of-{instance}"
        if (request.method, path) == ("PUT", "api/token"):
            has_lifetime = "X-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return Response(token) if has_lifetime else Response(status=400)
        if request.headers.get("X-aws-ec2-metadata-token") != token:
            return Response(status=401)
        reclaim_at = self.instances.reclaim_at(instance)
        if path != "meta-data/spot/instance-action" or reclaim_at is None:
            return Response(status=404)
        moment = datetime.fromtimestamp(reclaim_at, timezone.utc)
        return _json({"action": "terminate", "time": f"{moment:%FT%TZ}"})


def _set_up(region: str) -> str:
    """Returns the image that stands for the Deep Learning AMI."""
    backend = ec2_backends[DEFAULT_ACCOUNT_ID][region]
    backend.create_security_group(Aws.security_group, "hybridrun's instances")
    return str(backend.register_image("Deep Learning Base AMI (stand-in)").id)


def _is_our_user(environ: dict[str, Any]) -> bool:
    """The kernel's table of TCP sockets says who owns the caller's end."""
    address = int.from_bytes(socket.inet_aton(environ["REMOTE_ADDR"]), sys.byteorder)
    caller = f"{address:08X}:{int(environ['REMOTE_PORT']):04X}"
    ours = f":{int(environ['SERVER_PORT']):04X}"
    for _ in range(3):  # The table can shift while it is read.
        for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines()):
            if row[1] == caller and row[2].endswith(ours) and row[3] == "01":
                return int(row[7]) == os.getuid()
    return False


def _json(body: object, status: int = 200) -> Response:
    return Response(json.dumps(body), status, content_type="application/x-amz-json-1.1")
