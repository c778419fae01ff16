"""Submitting Batch jobs, and following them."""

import contextlib
import itertools
import time
from dataclasses import replace
from typing import Any

from botocore.exceptions import ClientError

from hybridrun.backends.aws.account import AwsAccount
from hybridrun.backends.aws.batch import definitions, jobs, mail
from hybridrun.backends.aws.batch.guest import BatchGuestSettings
from hybridrun.backends.aws.batch.jobs import JobName
from hybridrun.backends.aws.batch.queue import Queue
from hybridrun.backends.aws.batch.settings import NOTICE
from hybridrun.backends.aws.clients import SDK_ERRORS, Clients, all_items
from hybridrun.backends.aws.compute import METADATA_URL
from hybridrun.backends.aws.errors import code_of, from_error, raising
from hybridrun.backends.bundle import bundle
from hybridrun.backends.protocols import Refused
from hybridrun.model.cloud import (
    CloudErrorKind,
    CloudFailure,
    Instance,
    InstanceStatus,
    LaunchRequest,
    Offer,
)
from hybridrun.model.errors import Error
from hybridrun.model.site import place_of, saving_time_of
from hybridrun.model.units import HOUR, Micros
from hybridrun.wire import codec
from hybridrun.wire.frames import Shell

_SHORTEST_LIMIT = 60
_LISTED_FOR = 24 * HOUR
_LINK_LASTS = 12 * 3600
_LONGEST_PULL = HOUR / 2


class BatchCompute:
    def __init__(self, account: AwsAccount) -> None:
        self._account, self._queue = account, Queue(account)
        # SubmitJob has no token against repeats, so the SDK must not try it again.
        self._submitter = Clients.of_inventory(account.settings, tries=1)
        self._withdrawn: dict[str, str] = {}
        self._hosts: dict[str, tuple[str, str] | None] = {}
        """The type and zone of the machine on which each of our jobs has run, if ECS says."""

    def offers(self, site: str) -> tuple[Offer, ...]:
        """This is the only call that goes on with no job left, so it also clears up."""
        with contextlib.suppress(OSError):
            mail.delete_unread(self._account.store(self._account.settings.bucket or ""))
        with raising(self._account.clients):
            return self._queue.offers()

    def launch(self, request: LaunchRequest) -> tuple[InstanceStatus, ...]:
        """A token is submitted at most once, which a mark in the bucket makes sure of."""
        offer, store = request.offers[0], self._account.store(place_of(request.store))
        name = JobName(self._account.name, request.token, str(offer.gpus), f"{request.lease:.0f}")
        if found := [s for s in self.instances(request.site) if s.token == request.token]:
            return tuple(found)
        mark = f"{mail.folder_of(name.instance)}submitted"
        accepted = {"jobName": str(name), "status": "SUBMITTED", "createdAt": time.time() * 1000}
        pending = (jobs.status_of(accepted, self._queue.name, None),)
        if not store.missing([mark]):
            if store.get(mark):  # Listings lag.
                return pending
            why = "a job may have been submitted, but Batch does not list it"
            raise Refused(CloudFailure(CloudErrorKind.THROTTLE, why))
        with raising(self._account.clients, Refused):
            submission = self._submission(request, name)
        store.put(mark, b"")
        with raising(self._submitter):
            try:
                reply = self._submitter.get("batch", self._queue.region).submit_job(**submission)
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                    raise
                store.delete([mark])
                self._submitter.forget()
                raise Refused(from_error(error)) from error
        store.put(mark, reply["jobId"].encode())
        return pending

    def instances(self, site: str) -> tuple[InstanceStatus, ...]:
        with raising(self._account.clients):
            return tuple(map(self._follow, self._listed()))

    def extend(self, instance: Instance) -> None:
        raise Error("Batch cannot extend a job's time limit")

    def terminate(self, instance: Instance) -> None:
        with raising(self._account.clients):
            for job in self._listed():
                if JobName.of(job).token == instance.launch and job["status"] not in jobs.ENDED:
                    self._end(job, jobs.RELEASED)

    def price_history(self, instance: Instance, since: float) -> tuple[tuple[float, Micros], ...]:
        """With no prices, an instance is charged the most that it could have cost."""
        if instance.id not in self._hosts:
            self.instances(instance.site)
        if (host := self._hosts.get(instance.id)) is None:
            return ()
        offer = replace(instance.offer, instance_type=host[0], zone=host[1])
        with raising(self._account.clients):
            if offer.is_only_spot:
                return self._queue.catalogue.quotes(replace(instance, offer=offer), since)
            price = self._queue.catalogue.listing(self._queue.region).on_demand.get(host[0])
        return ((since, price),) if price else ()

    def time(self) -> float | None:
        return self._account.clients.clock.now()

    def connect(self, instance: Instance, ssh_config: str | None) -> Shell:
        return mail.MailShell(self._account.store(place_of(instance.store)), instance.id)

    def _submission(self, request: LaunchRequest, name: JobName) -> dict[str, Any]:
        account, place, agent = self._account, place_of(request.store), bundle("aws")
        bucket, key = account.bucket_at(place), f"bundles/{agent.hash}"
        if account.store(place).missing([key]):
            account.store(place).put(key, agent.archive)
        region = account.bucket_region(bucket.name) or bucket.region
        link = account.clients.link_to(bucket.name, f"{bucket.prefix}/{key}", region, _LINK_LASTS)
        times = account.settings.idle_timeout, saving_time_of(request.lease), NOTICE
        settings = BatchGuestSettings(
            *times, bucket=bucket, metadata_url=METADATA_URL, batch_instance=name.instance
        )
        folder = f"{account.installation}-{name.instance}"
        arguments = link, agent.hash, folder, name.lease, codec.encode(settings).decode()
        return {
            "jobName": str(name),
            "jobQueue": self._queue.name,
            "jobDefinition": definitions.for_job(self._queue, request.image, request.offers[0]),
            "containerOverrides": {
                "command": ["python3", "-I", "-S", "-c", jobs.START, *arguments]
            },
            "tags": account.tags,
            "retryStrategy": {"attempts": 1},
            "timeout": {"attemptDurationSeconds": max(_SHORTEST_LIMIT, int(name.lease))},
        }

    def _listed(self) -> list[Any]:
        """With a filter, Batch lists jobs of every state, the newest first."""
        settings, wanted = self._queue.settings, [f"{self._account.name}_*"]
        since = (time.time() - settings.max_wait - settings.max_time - _LISTED_FOR) * 1000
        which = {"jobQueue": self._queue.name, "filters": [{"name": "JOB_NAME", "values": wanted}]}
        found = all_items(self._queue.client, "list_jobs", "jobSummaryList", **which)
        recent = itertools.takewhile(lambda job: job["createdAt"] > since, found)
        try:
            return [job for job in recent if job["jobName"].count("_") == len(JobName._fields) - 1]
        except ClientError as error:
            if code_of(error) == "ClientException" and self._queue.describe() is None:
                return []
            raise

    def _follow(self, job: Any) -> InstanceStatus:
        name, waited = JobName.of(job).instance, time.time() - job["createdAt"] / 1000
        limit = self._queue.settings.max_wait + (
            _LONGEST_PULL if job["status"] == "STARTING" else 0
        )
        is_stuck = job["status"] in (*jobs.NOT_STARTED, "STARTING") and waited > limit
        if is_stuck and name not in self._withdrawn:
            self._end(job, jobs.GIVEN_UP)
        status = jobs.status_of(job, self._queue.name, self._withdrawn.get(name))
        if not status.pending and name not in self._hosts:
            self._hosts[name] = self._host_of(job)
        return status

    def _end(self, job: Any, reason: str) -> None:
        """CancelJob would succeed and do nothing to a job that has started."""
        self._queue.client.terminate_job(jobId=job["jobId"], reason=reason)
        self._withdrawn.setdefault(JobName.of(job).instance, reason)

    def _host_of(self, job: Any) -> tuple[str, str] | None:
        with contextlib.suppress(*SDK_ERRORS, LookupError):
            described = self._queue.client.describe_jobs(jobs=[job["jobId"]])["jobs"][0]
            arn = described["container"]["containerInstanceArn"]
            ecs = self._account.clients.get("ecs", self._queue.region)
            reply = ecs.describe_container_instances(
                cluster=arn.split("/")[1], containerInstances=[arn]
            )
            facts = {
                a["name"]: a.get("value") for a in reply["containerInstances"][0]["attributes"]
            }
            return facts["ecs.instance-type"], facts["ecs.availability-zone"]
        return None
