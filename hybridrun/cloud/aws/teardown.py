"""What `cloud teardown aws` would delete: only what `cloud setup` made for this installation."""

from collections.abc import Iterator
from functools import partial

from hybridrun.cloud.aws.errors import ignoring, raising
from hybridrun.cloud.aws.provider import AwsProvider
from hybridrun.cloud.aws.resources import Resources
from hybridrun.cloud.aws.setup import POLICY_NAME, Step
from hybridrun.model.errors import Error


def plan(resources: Resources) -> list[Step]:
    """The groups go first, which stops new launches, and the bucket last."""
    aws, provider = resources.settings, AwsProvider(resources)
    if running := [
        each.id for site in aws.sites for each in provider.instances(site) if not each.gone
    ]:
        raise Error(
            f"instances are still running ({', '.join(running)}); cancel their jobs, "
            "and try again when 'hybridrun machines' shows none"
        )
    with raising(resources.clients):
        steps = [step for region in aws.regions for step in _security_groups(resources, region)]
        steps += _role(resources) if aws.instance_profile is None else ()
        if has_bucket(resources):
            what = f"delete the bucket {resources.name}, and all in it"
            steps.append(Step(what, partial(_delete_bucket, resources)))
    return steps


def has_bucket(resources: Resources) -> bool:
    with raising(resources.clients):
        return resources.settings.bucket is None and bool(resources.bucket_region(resources.name))


def _security_groups(resources: Resources, region: str) -> Iterator[Step]:
    for group in resources.own_security_groups(region):
        delete = partial(resources.ec2(region).delete_security_group, GroupId=group["GroupId"])
        yield Step(f"delete the security group {resources.name} in {region}", delete)


def _role(resources: Resources) -> Iterator[Step]:
    iam, name = resources.iam(), resources.name

    def delete_profile() -> None:
        if profile["Roles"]:
            iam.remove_role_from_instance_profile(InstanceProfileName=name, RoleName=name)
        iam.delete_instance_profile(InstanceProfileName=name)

    def delete_role() -> None:
        with ignoring("NoSuchEntity"):
            iam.delete_role_policy(RoleName=name, PolicyName=POLICY_NAME)
        iam.delete_role(RoleName=name)

    if profile := resources.profile(name):
        yield Step(f"delete the instance profile {name}", delete_profile)
    if resources.role(name):
        yield Step(f"delete the role {name}", delete_role)


def _delete_bucket(resources: Resources) -> None:
    s3, name = resources.s3(), resources.name
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=name):
        if contents := page.get("Contents"):
            s3.delete_objects(
                Bucket=name, Delete={"Objects": [{"Key": c["Key"]} for c in contents]}
            )
    s3.delete_bucket(Bucket=name)
