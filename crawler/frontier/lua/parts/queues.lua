-- A job is {host, pool, priority, entry}. An entry is its id (8 bytes), the time it was queued (6),
-- its count of expired leases (1), then the payload, which only workers read.
-- A host has one list a priority, and is in its pool's `ready` index exactly while it has jobs.
local HOST, POOL, PRIORITY, ENTRY = 1, 2, 3, 4
-- A job that was there at two crashes is a suspect. A worker has one suspect at a time, beside its
-- other work. After a third crash the job runs alone, so that the next can only be its own. For
-- SOLO_WAIT it waits for a worker that is idle anyway.
local SUSPECT_AFTER, SUSPECT, SOLO, SOLO_WAIT = 2, '!suspect', '!solo', 60000

local function make_entry(id, born, expiries, payload)
  return id .. struct.pack('>I6B', born, expiries) .. payload
end
local function id_of(entry) return string.sub(entry, 1, 8) end
local function born_of(entry) return (struct.unpack('>I6', entry, 9)) end
local function expiries_of(entry) return string.byte(entry, 15) end
local function payload_of(entry) return string.sub(entry, 16) end

-- Queues the entries that `job` has from its own up to the position `last`.
local function push_all(job, last, front)
  local host, priority, entries = job[HOST], job[PRIORITY], last - ENTRY + 1
  local pool, expiries = job[POOL], expiries_of(job[ENTRY])
  if expiries >= SUSPECT_AFTER then pool = pool .. (expiries == SUSPECT_AFTER and SUSPECT or SOLO) end
  if expiries > SUSPECT_AFTER then redis.call('SET', key.solo_wait, 1, 'NX', 'PX', SOLO_WAIT) end
  local queue = key.queue(pool, host, priority)
  if redis.call(front and 'LPUSH' or 'RPUSH', queue, unpack(job, ENTRY, last)) == entries then
    redis.call('ZADD', key.lanes(pool, host), digits(-priority), digits(priority))
    -- The host may be waiting only because all its other jobs are set aside.
    if redis.call('ZADD', key.ready(pool), 'LT', now_digits, host) == 1 then
      redis.call('SADD', key.pools, job[POOL])
    end
  end
  queued[job[POOL]] = (queued[job[POOL]] or 0) + entries
end

local function push(job, front) push_all(job, ENTRY, front) end

local function top_priority(pool, host)
  return tonumber(redis.call('ZRANGE', key.lanes(pool, host), '0', '0')[1])
end

-- For a lane that has run empty. Returns the next priority, if there is one.
local function close_lane(pool, host, priority)
  redis.call('ZREM', key.lanes(pool, host), digits(priority))
  return top_priority(pool, host)
end

-- Returns the entry and the priority of the job after it, if there is one.
local function pop(pool, host, priority)
  local queue = key.queue(pool, host, priority)
  local entry = redis.call('LPOP', queue)
  if redis.call('EXISTS', queue) == 1 then return entry, priority end
  return entry, close_lane(pool, host, priority)
end

local function delay(job, wait)
  if wait <= 0 then return push(job, true) end
  -- The serial keeps a replayed job apart from its twin of the same id.
  job[5] = redis.call('HINCRBY', key.level, 'serial', 1)
  redis.call('ZADD', key.delayed, now + wait, cmsgpack.pack(job))
end

-- Due jobs go to the front: behind a long queue they would miss their deadline.
-- Returns when the first of the others is due.
local function promote_due(by)
  local first = lowest_score(key.delayed)
  if not first or first > by then return first end
  local due = redis.call('ZRANGEBYSCORE', key.delayed, '-inf', by, 'LIMIT', '0', '500')
  for i = #due, 1, -1 do push(cmsgpack.unpack(due[i]), true) end
  redis.call('ZREMRANGEBYRANK', key.delayed, 0, #due - 1)
  return lowest_score(key.delayed)
end
