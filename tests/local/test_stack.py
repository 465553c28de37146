"""One real stack, in a home with spaces in its path, that the tests use, kill and restart."""

import json
import math
import os
import shutil
import socket
import stat
import subprocess
from contextlib import closing
from types import SimpleNamespace

import psutil
import psycopg
import pytest
from confluent_kafka import TopicPartition

from admin.local import stack
from admin.local.home import HOST, Home
from admin.local.system import free_ports, has_ended, wait_for
from drills.proxy import Harm, Protocol, Proxy
from pipeline.plumbing import failover, topics
from pipeline.plumbing.broker import Broker
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.reading import scan
from pipeline.plumbing.services import Services
from schemas.errors import AmendsError, Outage
from tests.local import access
from tests.publishing.published import report
from tests.support.events import AFTER, CORRECTION, STORY
from tests.support.ledger import AMENDSCTL, DEFAULTS, Ledger, Ledgers

CHECK = '[[checks]]\nname = "never-negative"\nasset = "balances"\nsql = "select * from balances where close < 0"\n'
EXTRA_PROPERTIES = """\
listeners=${{listeners}},SECURE://127.0.0.1:{port}
advertised.listeners=${{advertised.listeners}},SECURE://127.0.0.1:{proxy_port}
listener.security.protocol.map=${{listener.security.protocol.map}},SECURE:SASL_PLAINTEXT
listener.name.secure.sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.secure.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:amends
"""


def start(home, *arguments):
    environment = {**os.environ, "AMENDS_HOME": str(home.path)}
    command = [AMENDSCTL, "local", *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(child):
    output, errors = child.communicate()
    assert child.returncode == 0, errors
    return output


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("local") / "Anna's stack ü")
    home.path.mkdir()
    extra_port = next(free_ports())
    (home.path / "postgresql.extra.conf").write_text("work_mem = 7MB\n")
    with Proxy(Protocol.KAFKA, extra_port) as secure:
        extra = EXTRA_PROPERTIES.format(port=extra_port, proxy_port=secure.port)
        (home.path / "kafka.extra.properties").write_text(extra)
        try:
            rivals = [start(home, "up"), start(home, "up")]
            yield SimpleNamespace(home=home, secure=secure, reports=[finish(rival) for rival in rivals])
        finally:
            stack.down(home)


@pytest.fixture
def home(started):
    stack.up(started.home)
    return started.home


def store(services, name):
    with psycopg.connect(services.database_url) as connection:
        connection.execute(f"create table {name} as select 'kept' as word")
    broker = Broker(services)
    topics.create(broker, name, 1)
    producer = broker.producer(100_000, {})
    producer.produce(name, b"kept")
    assert producer.flush(30) == 0


def stored(services, name):
    with psycopg.connect(services.database_url) as connection:
        (word,) = connection.execute(f"select word from {name}").fetchone()
    (records,) = scan(Broker(services), name, {0: range(1)}, Patience())
    return word, *records.values


def kill(home, name):
    process = home.process(name)
    process.kill()
    assert wait_for(lambda: has_ended(process), 30)


def processes(home):
    servers = [home.process("postgresql"), home.process("kafka")]
    return [*servers, *servers[0].children()]


def test_two_ups_at_once_start_one_pair_of_servers(started):
    first, second = map(json.loads, started.reports)
    assert first["up"]
    assert first == second


def test_env_lines_survive_the_shell(home):
    script = (
        finish(start(home, "env")) + 'printf "%s\\n" "$AMENDS_DATABASE_URL" "$AMENDS_BROKERS" "$AMENDS_KAFKA_CONFIG"'
    )
    assert Services(*subprocess.check_output(["sh"], input=script, text=True).splitlines()) == home.services()


def test_servers_listen_on_loopback_only(home):
    for name in ("postgresql", "kafka"):
        # Root in a container may not look at another user's sockets, so this asks by port.
        ports = home.launch(name).ports
        listening = [c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
        assert {address.ip for address in listening if address.port in ports} == {HOST}


def test_wrong_passwords_are_refused(home, tmp_path):
    services, identity = home.services(), home.identity()
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(services.database_url, password="wrong")
    wrong = tmp_path / "wrong.properties"
    wrong.write_text(home.client_properties.read_text().replace(identity.broker_password, "wrong"))
    with pytest.raises(AmendsError, match="Authentication failed"):
        topics.describe(Broker(Services("", services.brokers, str(wrong))), "any")


def test_passwords_are_only_in_files_that_their_owner_alone_can_read(started, home):
    identity = home.identity()
    passwords = (identity.database_password, identity.broker_password)
    public = [*started.reports, *(log.read_text() for log in home.path.glob("*.log"))]
    public += [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]
    assert not [text for text in public if any(password in text for password in passwords)]

    files = [path for path in [*home.path.glob("*"), *home.path.glob("*/*")] if path.is_file()]
    modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in files if any(w in p.read_text() for w in passwords)}
    assert modes == {"stack.json": 0o600, "client.properties": 0o600, "server.properties": 0o600}


def test_database_is_durable_unprivileged_and_takes_extra_settings(home):
    with psycopg.connect(home.services().database_url) as connection:
        shown = [connection.execute(f"show {name}").fetchone()[0] for name in ("fsync", "work_mem")]
    assert shown == ["on", "7MB"]
    assert home.process("postgresql").uids().effective != 0


@pytest.fixture(scope="module")
def logins(started, tmp_path_factory):
    """A published ledger, as its administrator and as each of the documented logins."""
    folder = tmp_path_factory.mktemp("logins")
    with Ledgers(stack.up(started.home), folder) as ledgers:
        ledger = ledgers.prepare()
        acls = access.documented_acls(ledger.name)
        granted = access.grant(ledger.services, f"{HOST}:{started.secure.port}", acls, folder)
        logins = SimpleNamespace(administrator=ledger, **{x: Ledger(granted[x], ledger.folder) for x in granted})
        logins.operator.ctl("create", ledger.define(DEFAULTS + CHECK + report()))
        logins.pipeline.load(*STORY)
        logins.pipeline.ctl("refresh")
        yield logins


def test_the_documented_acls_and_roles_are_enough_and_an_auditor_changes_nothing(logins):
    operator, auditor = logins.operator, logins.auditor
    assert auditor.json("verify")["status"] == "PASS"
    assert "PART" in auditor.ctl("export", auditor.name).stdout

    with pytest.raises(AmendsError, match="authorization failed"):
        auditor.load(*STORY)
    with pytest.raises(AmendsError, match="permission denied"):
        auditor.sql("delete from amends.view_blocks")
    with pytest.raises(AmendsError, match=r"(?i)authorization failed"):
        topics.delete(operator.broker, f"{operator.name}-source")


def test_under_the_documented_acls_and_roles_a_backup_is_taken_and_restored_onto_new_topics(logins):
    administrator, name = logins.administrator, logins.administrator.name
    logins.pipeline.ctl("backup", "backup")
    logins.pipeline.load(CORRECTION)
    for removal in administrator.broker.admin.delete_records([TopicPartition(f"{name}-source", 0, 2)]).values():
        removal.result(30)
    refusal = logins.operator.ctl("restore", "backup", "-new-namespace", "other", code=1).stderr
    assert "authorization failed for the topic other-output" in refusal
    administrator.sql("drop schema amends cascade; create schema amends authorization amends_owner")

    restored = logins.operator.json("restore", "backup")
    assert (restored["source_topic"], restored["output_topic"]) == (f"{name}-source-2", f"{name}-output-2")
    assert logins.pipeline.balances() == AFTER
    assert logins.pipeline.json("publish")["previous"] == 1


def test_a_question_outlasts_a_lost_leader_while_the_cluster_answers_and_no_longer(started, logins, monkeypatch):
    monkeypatch.setattr(failover, "HANDOVER_S", 0)
    services, source = logins.auditor.services, logins.auditor.manifest.source.name
    ends = topics.ends(Broker(services), source, 1)

    def lose_questions(times):
        asks_offsets = lambda link, request: request[4:6] == b"\0\2"  # noqa: E731
        return [started.secure.trap(asks_offsets, Harm.LOSE_REQUEST) for _ in range(times)]

    traps = lose_questions(4)
    assert topics.ends(Broker(services), source, 1) == ends
    assert all(trap.sprung.is_set() for trap in traps)

    monkeypatch.setattr(failover, "HURRIED_S", 0.3)
    traps = lose_questions(20)
    with pytest.raises(Outage):
        topics.ends(failover.HurriedBroker(services), source, 1)
    for trap in traps:
        started.secure.disarm(trap)

    monkeypatch.setattr(failover, "STALL_S", math.inf)
    with pytest.raises(Outage, match="No leaders found"):
        topics.ends(logins.administrator.broker, "no-such-topic", 1)
    monkeypatch.setattr(topics, "REQUEST_TIMEOUT_S", 0.3)
    with pytest.raises(Outage, match="Connection refused"):
        topics.describe(Broker(Services("", f"{HOST}:{next(free_ports())}")), source)


def test_a_copy_of_the_home_does_not_claim_the_servers(home, tmp_path):
    copy = Home(tmp_path)
    for file in home.path.glob("*.json"):
        shutil.copy(file, tmp_path)
    assert not stack.status(copy).up
    stack.down(copy)
    assert stack.status(home).up


def test_running_stops_only_the_server_that_it_started(home):
    broker = home.process("kafka")
    kill(home, "postgresql")
    with stack.running(home) as services:
        psycopg.connect(services.database_url).close()
    assert (home.process("postgresql"), home.process("kafka")) == (None, broker)


def test_a_bad_setting_fails_the_start_with_its_cause_and_without_the_password(home):
    extra = home.path / "postgresql.extra.conf"
    good, password = extra.read_text(), home.identity().database_password
    kill(home, "postgresql")
    extra.write_text(f"work_mem = '{password}'")
    try:
        with pytest.raises(AmendsError, match=r'(?s)PostgreSQL stopped while starting.*"work_mem": "\*\*\*"'):
            stack.up(home)
    finally:
        extra.write_text(good)
    assert home.serving("kafka")


def test_a_taken_port_is_given_up_for_a_free_one(home):
    (port,) = home.launch("postgresql").ports
    kill(home, "postgresql")
    with closing(socket.create_server((HOST, port))):
        psycopg.connect(stack.up(home).database_url).close()
    assert home.launch("postgresql").ports != [port]


def test_data_and_addresses_survive_sigkill(home):
    services = home.services()
    store(services, "killed")
    kill(home, "postgresql")
    kill(home, "kafka")
    with pytest.raises(AmendsError, match="amendsctl local up"):
        home.services()
    assert stack.up(home) == services
    assert stored(services, "killed") == ("kept", b"kept")


def test_down_ends_every_process_and_keeps_the_data(home):
    services, before = home.services(), processes(home)
    store(services, "stopped")
    assert not json.loads(finish(start(home, "down")))["up"]
    assert all(map(has_ended, before))
    assert stack.up(home) == services
    assert stored(services, "stopped") == ("kept", b"kept")
