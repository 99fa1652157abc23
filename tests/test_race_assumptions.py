"""Mistakes that one operation on each node, on one young key at one time of day, would not show."""

import pytest

SAFE, STUCK, NOT_EXHAUSTED = "safe", "stuck", "not exhausted"


@pytest.mark.parametrize(("transaction", "verdict"), [(True, SAFE), (False, STUCK)])
def test_others_may_come_between_the_commands_of_a_pipeline_without_multi(lease_with, transaction, verdict):
    finding = lease_with(f"""
        FILL = "if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('SET', KEYS[1], ARGV[1], 'PX', 5000) end"
        async def read(self, query):
            if not (value := await self.cache.get(query.key)):
                await self.cache.eval(self.FILL, 2, query.key, query.key + ":closed", value := await query.load())
            return value
        async def write(self, change):
            await change.commit()
            await self.cache.pipeline({transaction}).delete(change.key).set(change.key + ":closed", 1).execute()
    """)
    assert finding.verdict == verdict
