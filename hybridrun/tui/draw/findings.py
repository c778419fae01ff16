"""What cleanup has found."""

from hybridrun.model.units import HOUR, HOURS_A_MONTH, counted, format_roughly, parse_time
from hybridrun.tui.draw import words
from hybridrun.tui.draw.columns import Column
from hybridrun.tui.draw.lines import Line, Piece, Tone, fit, listed, wrapped
from hybridrun.wire.replies import DONE, CleanupReply, FindingReply

NEVER_SCANNED = (
    "The account has never been scanned. Press r to look through every region, which changes "
    "nothing. To have that done regularly: hybridrun cleanup --install-cron"
)
_OLD = 24 * HOUR
_KINDS = {"stopped_instance": "stopped", "elastic_ip": "address", "launch_template": "template"}


def still_there(scan: CleanupReply | None) -> list[FindingReply]:
    return [each for each in scan["findings"] if each["action"] not in DONE] if scan else []


def alarm(scan: CleanupReply | None, width: int, hint: str = "Press 4.") -> Line:
    """Nothing is called well unless a recent scan has seen every region."""
    show = "app.show('forgotten')"
    if scan is None:
        return [Piece(f"Forgotten instances: never scanned. {hint}", "dim", show)]
    when = f"{words.age(scan['scanned_at'])} ago"
    if found := still_there(scan):
        instances = sum(each["kind"] == "instance" for each in found)
        others = len(found) - instances
        counts = [counted(instances, "instance")] * bool(instances)
        counts += [counted(others, "other resource" if instances else "resource")] * bool(others)
        text = f" ▲ FORGOTTEN: {' and '.join(counts)}, {monthly(found)} a month. {hint}"
        return fit([Piece(text, "alarm", show)], width, fill="alarm")
    if scan["errors"]:
        return [Piece(f"▲ The scan for forgotten instances failed {when}. {hint}", "bad", show)]
    if words.now() - parse_time(scan["scanned_at"]) > _OLD:
        return [Piece(f"▲ The last scan for forgotten instances was {when}. {hint}", "warn", show)]
    return [
        Piece(f"Nothing forgotten in {counted(scan['regions'], 'region')}, {when}.", "dim", show)
    ]


def monthly(findings: list[FindingReply]) -> str:
    prices = [each["usd_per_hour"] for each in findings]
    known = words.dollars(sum(filter(None, prices)) * HOURS_A_MONTH)
    return f"over {known}" if None in prices else known


def title(finding: FindingReply) -> str:
    facts = filter(None, [finding["description"], finding["region"], finding["owner"]])
    return f"{finding['id']} ({', '.join(facts)})"


def in_full(finding: FindingReply, width: int, height: int) -> list[Line]:
    so_far = finding["usd_so_far"]
    facts = [
        Piece(finding["id"], "strong"),
        f"owner {finding['owner'] or 'unknown'}",
        None if so_far is None else f"{words.dollars(so_far)} so far",
    ]
    return [listed(facts), *wrapped([Piece(finding["reason"])], width, height - 1)]


def _what(finding: FindingReply) -> str:
    kind = _KINDS.get(finding["kind"], finding["kind"])
    plain = kind == "instance" or kind in finding["description"].lower()
    return finding["description"] if plain else f"{kind} {finding['description']}"


def _price(finding: FindingReply) -> Line:
    if done := DONE.get(finding["action"]):
        return [Piece(done, "good")]
    tone: Tone = "dim" if finding["usd_per_hour"] is None else "warn"
    return [Piece("unknown" if finding["usd_per_hour"] is None else monthly([finding]), tone)]


_Column = Column[FindingReply]
COLUMNS = (
    _Column("A MONTH", _price, lambda each: each["usd_per_hour"] or 0, right=True),
    _Column("ID", lambda each: each["id"], least=21, only_wide=True),
    _Column("WHAT", _what, _what, least=14),
    _Column("REGION", lambda each: each["region"], lambda each: each["region"]),
    _Column("OWNER", lambda each: each["owner"] or "", lambda each: each["owner"] or "", least=8),
    _Column(
        "AGE",
        lambda each: "" if each["age_s"] is None else format_roughly(each["age_s"]),
        lambda each: each["age_s"] or 0,
        right=True,
    ),
    _Column("EVIDENCE", lambda each: [Piece(each["reason"], "dim")], least=24),
)
