"""The payments example does what its README says."""

import asyncio
import runpy
from pathlib import Path

import httpx

from tests.sqlalchemy_.support import engine_url
from tests.support import count, query

APP = Path(__file__).parents[2] / "examples" / "payments" / "app.py"


async def test_one_key_charges_once_and_every_other_hold_is_released(url, tmp_path, monkeypatch):
    driver = "sqlite+aiosqlite" if url.startswith("sqlite") else "postgresql+asyncpg"
    monkeypatch.setenv("DATABASE_URL", engine_url(url, driver).render_as_string(False))
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(APP))
    app = example["app"]
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")

    def pay(key, cents):
        body = {"customer": "c7", "cents": cents}
        return client.post("/payments", json=body, headers={"Idempotency-Key": key})

    async with example["lifespan"](app), client:
        first, *repeats = await asyncio.gather(*[pay("a", 1999) for _ in range(4)])
        assert first.status_code == 201
        assert [repeat.json() for repeat in repeats] == [first.json()] * 3
        assert (await pay("a", 5)).status_code == 422
        assert (await pay("b", 100_001)).status_code == 402
        await asyncio.to_thread(example["worker"].run, until_idle=True)

    holds = dict(query(f"sqlite:///{tmp_path}/card_network.db", "select * from holds"))
    assert holds.pop(first.json()["authorisation"]) == "captured"
    assert list(holds.values()) == ["released"] * 5
    assert count(url, "payments") == 1
