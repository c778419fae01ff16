"""One SSH connection, on which commands run. Every failure is an OSError that names the mend."""

import contextlib
import shlex
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from hybridrun.ssh.errors import KeysRejected
from hybridrun.ssh.target import Target
from hybridrun.wire.frames import Stream

TIMEOUT = 10.0


class Unreachable(OSError):
    pass


class UnknownHostKey(OSError):
    def __init__(self, target: Target, key: paramiko.PKey) -> None:
        super().__init__(
            f"its host key is not known; run 'ssh {target.alias}' once, "
            f"and accept the key if it is {key.fingerprint}"
        )
        self.target = target
        self.key = key

    def accept(self) -> None:
        path = Path(self.target.own_known_hosts)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = self.target.key_alias or _name_of(self.target)
        with path.open("a") as file:
            file.write(f"\n{name} {self.key.get_name()} {self.key.get_base64()}\n")


class Connection:
    def __init__(self, target: Target) -> None:
        self._jump: Connection | None = None
        self._socket: socket.socket | None = None
        self._client = paramiko.SSHClient()
        self._client.set_missing_host_key_policy(_Refuse(target))
        for name, key in _known_keys(target):
            self._client.get_host_keys().add(name, key.get_name(), key)
        try:
            self._log_in(target)
        except BaseException:
            self.close()
            raise

    def run(self, command: str) -> Stream:
        """Return a stream of the command's input, and of its output and errors together."""
        transport = self._client.get_transport()
        if transport is None:
            raise ConnectionError("the connection was closed")
        with _as_os_errors():
            channel = transport.open_session(timeout=TIMEOUT)
            channel.set_combine_stderr(True)
            stream = _Channel(channel)
            # paramiko has no timeout for this answer, but stops waiting if the channel is closed.
            give_up = threading.Timer(TIMEOUT, stream.close)
            give_up.daemon = True
            give_up.start()
            try:
                channel.exec_command(command)
            finally:
                give_up.cancel()
        return stream

    def close(self) -> None:
        if self._socket:
            with contextlib.suppress(OSError):  # Or paramiko's thread would keep it for a while.
                self._socket.shutdown(socket.SHUT_RDWR)
        self._client.close()
        if self._jump:
            self._jump.close()

    def _tunnel(self, target: Target, jump: Target) -> paramiko.Channel:
        try:
            self._jump = Connection(jump)
            transport = self._jump._client.get_transport()
            assert transport is not None
            with _as_os_errors():
                destination = target.hostname, target.port
                return transport.open_channel("direct-tcpip", destination, ("", 0), timeout=TIMEOUT)
        except UnknownHostKey:
            raise
        except OSError as error:
            raise type(error)(f"through {jump.alias}: {error}") from error

    def _log_in(self, target: Target) -> None:
        link = self._tunnel(target, target.jump) if target.jump else _open_socket(target)
        with _as_os_errors():
            try:
                self._client.connect(
                    target.hostname,
                    target.port,
                    target.user,
                    key_filename=list(target.identity_files),
                    look_for_keys=False,
                    allow_agent=target.pinned_key is None,
                    sock=link,
                    timeout=TIMEOUT,
                    banner_timeout=TIMEOUT,
                    auth_timeout=TIMEOUT,
                )
            except paramiko.BadHostKeyException as error:
                forget = f"ssh-keygen -R {shlex.quote(error.hostname)}"
                mend = f"; if that is expected, run {forget} and log in once"
                problem = "its host key is not the one on record"
                raise OSError(problem if target.pinned_key else problem + mend) from error
            except (paramiko.SSHException, ValueError) as error:
                # paramiko raises the last of its tries, often about reading a key as another kind.
                transport = self._client.get_transport()
                if transport is None or not transport.is_active():
                    raise OSError(f"SSH failed: {error}") from error
                raise KeysRejected(
                    f"it accepts none of our keys for {target.user}; run "
                    f"'ssh-copy-id {target.user}@{target.alias}', or add your key to ssh-agent"
                ) from error
        self._socket = link if isinstance(link, socket.socket) else None
        link.settimeout(TIMEOUT)  # With its own, paramiko wakes ten times a second for each host.


class _Channel:
    """A channel that fails as a socket does."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel

    def recv(self, size: int) -> bytes:
        with _as_os_errors():
            return self._channel.recv(size)

    def sendall(self, data: bytes) -> None:
        with _as_os_errors():
            self._channel.sendall(data)

    def settimeout(self, seconds: float | None) -> None:
        self._channel.settimeout(seconds)

    def close(self) -> None:
        with contextlib.suppress(OSError), _as_os_errors():
            self._channel.close()


class _Refuse(paramiko.MissingHostKeyPolicy):
    def __init__(self, target: Target) -> None:
        self._target = target

    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        raise UnknownHostKey(self._target, key)


def _open_socket(target: Target) -> socket.socket:
    """Try IPv4 first, since ranks meet at this connection's addresses, and only over IPv4."""
    try:
        try:
            link = socket.create_connection((socket.gethostbyname(target.hostname), target.port), 5)
        except OSError:
            link = socket.create_connection((target.hostname, target.port), 5)
    except OSError as error:
        raise Unreachable(
            f"cannot connect to {target.hostname} port {target.port} "
            f"({error.strerror or error}); check that 'ssh {target.alias}' works"
        ) from error
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _known_keys(target: Target) -> Iterator[tuple[str, paramiko.PKey]]:
    """Yield the host's recorded keys. paramiko's own loader gives up at a line it cannot read."""
    name = target.key_alias or _name_of(target)
    if target.pinned_key:
        lines = [f"{name} {target.pinned_key}"]
    else:
        texts = (Path(path).read_text(errors="replace") for path in target.known_hosts_files)
        lines = [line.strip() for text in texts for line in text.splitlines()]
    revoked = {word for line in lines if line.startswith("@revoked") for word in line.split()}
    for line in lines:
        with contextlib.suppress(InvalidHostKey, paramiko.SSHException, ValueError):
            entry = None if line.startswith(("#", "@")) else HostKeyEntry.from_line(line)
            usable = entry and entry.key and entry.key.get_base64() not in revoked
            if entry and usable and any(_is_name(listed, name) for listed in entry.hostnames):
                yield _name_of(target), entry.key


def _name_of(target: Target) -> str:
    return target.hostname if target.port == 22 else f"[{target.hostname}]:{target.port}"


def _is_name(listed: str, name: str) -> bool:
    return listed == (paramiko.HostKeys.hash_host(name, listed) if "|" in listed else name)


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (paramiko.SSHException, EOFError) as error:
        raise ConnectionError(f"SSH failed: {error or 'the connection was closed'}") from error
