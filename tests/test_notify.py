from hybridrun.notify import MAX_MINOR, Notice, Notifier


def test_a_long_message_drops_reports_but_never_a_warning_and_no_url_is_stored(tmp_path, webhook):
    reports = [Notice(str(number), "report", minor=True) for number in range(MAX_MINOR + 5)]
    notifier = Notifier(tmp_path / "told.json")
    assert notifier.send([webhook.url, "nonsense://"], [*reports, Notice("w", "warning")]) == [2]
    (message,) = webhook.messages
    assert message.splitlines() == ["warning", *["report"] * MAX_MINOR, "and 5 more"]
    assert "127.0.0.1" not in (tmp_path / "told.json").read_text()
