-- A dead letter and a remembered skip are the job, then the time and the class or reason.
local function ending(job, label)
  return cmsgpack.pack({job[HOST], job[POOL], job[PRIORITY], job[ENTRY], now, label})
end

local SKIPS_KEPT = 10000

local function remember_skip(job, reason)
  count('tally', 'skipped', 1)
  count('tally', 'skipped:' .. reason, 1)
  redis.call('LPUSH', key.skips, ending(job, reason))
  redis.call('LTRIM', key.skips, 0, SKIPS_KEPT - 1)
end

local function bury(job, failure)
  redis.call('HSET', key.dead, id_of(job[ENTRY]), ending(job, failure))
  redis.call('HDEL', key.replayed, id_of(job[ENTRY]))
  count('tally', 'dead', 1)
  count('tally', 'dead:' .. failure, 1)
end
