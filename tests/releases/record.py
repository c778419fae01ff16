"""`make fixtures`: record what this version stores and replies, in a folder named after it."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from hybridrun import __version__
from tests.releases import story
from tests.releases.interface import interface, shape
from tests.support.environment import make_safe
from tests.support.site import Site


def record(site, folder):
    def write(name, value):
        (folder / name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")

    site.env["PATH"] = "/usr/bin:/bin"  # A job's record holds it.
    site.cli("sandbox", "up", "--machines", 1)
    site.edit_inventory(timeouts={"settle": "0.3s"})
    (folder / "attempt.json").write_text(story.live_through(site) + "\n")
    write("past.json", story.replies(site, story.ABOUT_THE_PAST))
    write("logs.json", {job: site.log(job) for job in (1, 2, 3)})
    site.cli("scheduler", "backup", folder / "backup")
    for name in ("lock", "instance-login.key"):
        (folder / "backup" / name).unlink()
    write("results.json", {job: story.files(site.get(job)) for job in (1, 2)})
    write("shapes.json", {name: sorted(shape(each)) for name, each in story.replies(site).items()})
    marks = {tag["Key"]: tag["Value"] for tag in site.instances()[0]["Tags"]}
    write("tags.json", {key: value for key, value in marks.items() if not key.startswith("aws:")})
    (folder / "interface.txt").write_text("\n".join(interface()) + "\n")

    bucket, s3 = site.resources().bucket, site.aws("s3")
    for each in s3.list_objects_v2(Bucket=bucket.name)["Contents"]:
        path = folder / "bucket" / each["Key"].removeprefix(f"{bucket.prefix}/")
        path.parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(bucket.name, each["Key"], path)


if __name__ == "__main__":
    if (target := Path(__file__).with_name(__version__)).exists():
        sys.exit(f"{__version__} is on record, and that must not change; raise the version first")
    make_safe()
    with tempfile.TemporaryDirectory() as root, Site(Path(root), show_logs=False) as site:
        (recorded := Path(root, "recorded")).mkdir()
        record(site, recorded)
        shutil.copytree(recorded, target)
