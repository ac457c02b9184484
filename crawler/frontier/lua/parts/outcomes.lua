-- What becomes of a job whose lease ends, unless it is simply done.
-- A job dies after two crashes alone. One may be a deploy, or a network that fails.
local MAX_EXPIRIES, NONE = SUSPECT_AFTER + 3, {}

local function expire(job)
  local entry = job[ENTRY]
  local expiries = expiries_of(entry) + 1
  job[ENTRY] = make_entry(id_of(entry), born_of(entry), expiries, payload_of(entry))
  count('tally', 'expired', 1)
  if expiries >= MAX_EXPIRIES then
    note_ending(id_of(entry), 'dead', {label = 'lease_expired'})
    return bury(job, 'lease_expired')
  end
  -- Spread out, so that a page that kills workers meets other batch mates next time.
  delay(job, 1 + math.min(call.lease / 4, 1000) * 2 ^ (expiries - 1) * math.random())
end

-- The interval counts from `since`, or from now if that is 0.
local function record_visit(job, member, id, payload, interval, since)
  job[ENTRY] = make_entry(id, now, 0, payload)
  redis.call('HSET', key.revisits, member, cmsgpack.pack(job))
  redis.call('ZADD', key.revisit_due, (since > 0 and since or now) + interval, member)
end

-- The run in which a replayed job ends has met it, though no link may have led to it yet.
local function forget_replay(id)
  local member = redis.call('HGET', key.replayed, id)
  if not member then return end
  redis.call('HDEL', key.replayed, id)
  add(open_set(key.seen(call.generation), call.bloom), member)
  add(open_set(key.once(call.run)), member)
end

local GOES_ON = {retry = 1, back = 1, expire = 1}

local function forget_earlier_letter(id)
  local letter = redis.call('HGET', key.dead, id)
  if letter and cmsgpack.unpack(letter)[5] < call.run then redis.call('HDEL', key.dead, id) end
end

local function end_lease(job, outcome, details, any_dead, any_replayed)
  job[POOL] = details.pool or job[POOL]
  local id = id_of(job[ENTRY])
  if details.payload then job[ENTRY] = make_entry(id, born_of(job[ENTRY]), 0, details.payload) end
  if any_replayed and not GOES_ON[outcome] then forget_replay(id) end
  note_ending(id, outcome, details)
  if outcome == 'done' then
    -- A letter from an earlier run is answered by this success.
    if any_dead then redis.call('HDEL', key.dead, id) end
    if details.revisit then record_visit(job, unpack(details.revisit)) end
  elseif outcome == 'skip' then
    remember_skip(job, details.label)
    for _, member in ipairs(details.unseen or NONE) do
      remove(open_set(key.seen(call.generation), call.bloom), member)
    end
    -- The reason outlasts the history.
    for _, mark in ipairs(details.marks or NONE) do add(open_set(key.once(call.run)), mark) end
  elseif outcome == 'dead' then
    if details.origin then job[ENTRY] = details.origin .. string.sub(job[ENTRY], 9) end
    bury(job, details.label)
  elseif outcome == 'retry' then
    count('tally', 'retried:' .. details.label, 1)
    delay(job, details.wait)
  elseif outcome == 'back' then
    delay(job, details.wait or 0)
  elseif outcome == 'expire' then
    expire(job)
  elseif any_dead then
    -- 'moved': it goes on under another id, which is already queued, and may die there anew.
    forget_earlier_letter(id)
  end
end

-- Any job of a worker with local requests may be their parent. An expiry tells its next worker not
-- to drop the links that it remembers, and one alone makes no job a suspect.
local function hand_back(job)
  local entry = job[ENTRY]
  local has_locals = call.has_locals or redis.call('ZSCORE', key.local_owners, call.owner)
  if has_locals and expiries_of(entry) == 0 then
    job[ENTRY] = make_entry(id_of(entry), born_of(entry), 1, payload_of(entry))
  end
  push(job, true)
end

-- Ends an owner, whose later calls are then refused, and passes each of its jobs to `rescue`.
local function end_tenure(owner, rescue)
  local held = redis.call('HVALS', key.leases(owner))
  for _, packed in ipairs(held) do rescue(cmsgpack.unpack(packed)) end
  count('level', 'leased', -#held)
  redis.call('UNLINK', key.leases(owner), key.tenure(owner), key.alive(owner))
  redis.call('ZREM', key.owners, owner)
end
