-- A follower is a job that was redirected to a URL which another job, its target, already has.
-- It is a duplicate if the target delivers, and otherwise shares the target's fate.
--
-- It is {job, origin, url, ticket, since, from_start}: the job at the target's URL, the id with
-- which it began, the id of the URL at which it began, an id of its own, the time before which a
-- target's death does not count, and whether it came from start().
-- One that cannot be stored brings its `payload`, and the class that it `fails_as` if it must run.
-- If the seen set outlasts the run, `unseen` is the member to take from it if a budget leaves it out.
-- Those that wait are members of one sorted set, each headed by its target's id.
local FOLLOWERS_A_CALL, MOST_HOPS = 500, 20

local function followers_of(id, most)
  return redis.call('ZRANGEBYLEX', key.followers, '[' .. id, '[' .. id .. '\255', 'LIMIT', 0, most)
end

local function as_job(follower, id)
  local job = follower.job
  return {job[HOST], job[POOL], job[PRIORITY], id .. string.sub(job[ENTRY], 9)}
end

local function queue_follower(follower, id)
  if follower.fails_as then return bury(as_job(follower, follower.origin), follower.fails_as) end
  push(as_job(follower, id), true)
  count('level', 'added', 1)
end

local function skip_follower(follower, reason)
  remember_skip(as_job(follower, follower.origin), reason)
  set_fate(call.generation, follower.url, {'skip', reason, now})
  if reason == 'over_budget' and follower.unseen then
    remove(open_set(key.seen(call.generation), call.bloom), follower.unseen)
  end
  if reason == 'robots' and follower.from_start then count('tally', 'starts_refused', 1) end
end

local function is_of_earlier_budget(fate) return fate[2] == 'over_budget' and fate[3] < call.run end

local function follow(follower)
  local first = id_of(follower.job[ENTRY])
  local target, fate = first, fate_of(call.generation, first)
  for _ = 1, MOST_HOPS do
    if not (fate and fate[1] == 'moved') then break end
    target = fate[2]
    fate = fate_of(call.generation, target)
  end
  if fate and fate[1] == 'local' then fate = nil end
  if not fate and contains(deliveries(), short_member(target)) then
    skip_follower(follower, 'duplicate')
  elseif not fate then
    count_following(redis.call('ZADD', key.followers, 0, target .. cmsgpack.pack(follower)))
  elseif fate[1] == 'skip' and not is_of_earlier_budget(fate) then
    skip_follower(follower, fate[2])
  elseif fate[1] ~= 'dead' then
    queue_follower(follower, follower.ticket)
  elseif fate[3] >= follower.since or follower.fails_as then
    bury(as_job(follower, follower.origin), fate[2])
  else
    -- It was replayed since, or is of a later run, so it takes the target's place.
    clear_fate(call.generation, first)
    queue_follower(follower, first)
  end
end

-- A redirect may come twice, if its worker dies before it settles the job that was redirected.
local function note_redirect(job, follower, is_new)
  local is_first_time = add(open_set(key.once(call.run)), short_member(follower.ticket))
  if is_first_time and (follower.is_known or not is_new) then
    job[ENTRY] = job[ENTRY] .. (follower.payload or '')
    follower.job, follower.payload = job, nil
    count_following(0)
    follow(follower)
  end
end

-- `details` is a Settlement of leases.py.
local function note_ending(id, outcome, details)
  if details.unshared or (outcome == 'moved' and not details.moved_to) then
    set_fate(call.generation, id, {'again'})
  elseif outcome == 'done' then
    if details.row then clear_fate(call.generation, id) end
    if records_deliveries() then add(deliveries(), short_member(id)) end
  elseif outcome == 'dead' or outcome == 'skip' or outcome == 'moved' then
    set_fate(call.generation, id, {outcome, details.moved_to or details.label, now})
  else
    return
  end
  if (count_following() or 0) > 0 and followers_of(id, 1)[1] then
    redis.call('SADD', key.followers_due, id)
  end
end

local function take_follower(member)
  count_following(-redis.call('ZREM', key.followers, member))
  return cmsgpack.unpack(string.sub(member, 9))
end

local function has_open_jobs()
  local level = redis.call('HMGET', key.level, 'queued', 'leased')
  local open = (tonumber(level[1]) or 0) + (tonumber(level[2]) or 0) + (changes.level.leased or 0)
  for _, by in pairs(queued) do open = open + by end
  return open + redis.call('ZCARD', key.delayed) + redis.call('ZCOUNT', key.local_owners, now, '+inf') > 0
end

-- Settles some of those whose targets have ended.
local function settle_followers()
  local left = FOLLOWERS_A_CALL
  while left > 0 do
    local target = redis.call('SRANDMEMBER', key.followers_due)
    if not target then break end
    local members = followers_of(target, left)
    if #members < left then redis.call('SREM', key.followers_due, target) end
    for _, member in ipairs(members) do follow(take_follower(member)) end
    left = left - math.max(#members, 1)
  end
  if left == 0 or has_open_jobs() then return end
  for _, member in ipairs(redis.call('ZRANGE', key.followers, 0, left - 1)) do
    local target = id_of(member)
    local fate = fate_of(call.generation, target)
    if not fate then
      -- A target that is not open and has no fate was delivered, before deliveries were recorded.
      add(deliveries(), short_member(target))
    elseif fate[1] == 'local' then
      -- Its worker is gone, and its parent has not made it again.
      set_fate(call.generation, target, {'again'})
    end
    follow(take_follower(member))
  end
end
