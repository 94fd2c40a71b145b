"""`join(session).once` keeps the session in step, and the function cannot commit around it."""

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker

import onceward
from onceward import join
from tests.support import count, query


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def engine(db, url):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


def test_a_session_drops_the_objects_of_a_failed_call_and_keeps_the_rest(engine, url):
    def add(session, number, then=None):
        session.add(Order(id=number))
        if then:
            getattr(session, then)()

    def nests(session):
        with session.begin_nested():
            add(session, 4)

    session = scoped_session(sessionmaker(engine))
    session.execute(text("insert into orders values (1)"))
    session.add(Order(id=2))
    with pytest.raises(IntegrityError):
        join(session).once("a", add, 1)
    with pytest.raises(AttributeError):
        join(session).once("a", add, 3, "missing")
    with pytest.raises(onceward.TransactionError, match=r"may not call session\.commit"):
        join(session).once("a", add, 3, "commit")
    assert count(url, "orders") == 0
    join(session).once("a", nests)
    session.commit()
    session.remove()
    assert query(url, "select id from orders order by id") == [(1,), (2,), (4,)]


def test_what_a_function_committed_by_itself_is_not_repeated(engine, db, url):
    def commits(connection):
        connection.execute(text("insert into orders select count(*) from orders"))
        connection.commit()

    for _ in range(2):
        with engine.connect() as connection, pytest.raises(onceward.TransactionEnded):
            join(connection).once("a", commits)
    with pytest.raises(onceward.TransactionEnded):
        db.run(commits, once="a")
    assert count(url, "orders") == 1
