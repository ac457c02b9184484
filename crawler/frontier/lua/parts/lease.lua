-- Hands out jobs that politeness allows now. They go into `attached`, packed, and their tokens count
-- up from the answer's `first_token`. `permits` has each one's permit: a row, the number of the grant
-- alone if there is no wait and no gap, or false if the job is doomed (its host was given up, or the
-- run is ending). `marks` has the suffix of a suspect's queue, by its token.
local HUNGRY_FOR, PAUSE_POLL = 300, 1000
-- Bounds one answer.
local bytes_left = 4 * 1024 * 1024
-- One command takes up to this many jobs, if so many of the last one's size would fit.
local AT_ONCE = 8
-- `unsaved` has each token and its job, for `save_leases`.
local unsaved, permits, marks, leased, any_paused = {}, {}, {}, 0, false

-- The permit for the host's next job, or false if that job is doomed, and for a troubled host the
-- choice of that job. Otherwise nil, and when to try again.
local function permit_for_next(host, queue, priority, rivals)
  local state = host.state
  local is_doomed = call.ending or state.gave_up
      and born_of(redis.call('LINDEX', key.queue(queue, host.name, priority), 0)) <= state.gave_up
  if is_doomed then return false end
  local choice = is_troubled(state) and trouble().choose(host, queue, priority)
  if choice and choice.again then return nil, choice.again end
  if choice and choice.doomed then return false, nil, choice end
  local permit, again = take_permit(host, crawl .. queue, rivals)
  return permit, again, choice
end

-- The last job that was leased: one table serves for packing them all.
local job = {false, false, false, false}

-- Leases `entries`, whose permits are noted already, until the answer is full. Returns how many.
local function hand_out(pool, suffix, name, lane, entries)
  job[HOST], job[POOL], job[PRIORITY] = name, pool, lane < -ASIDE and trouble().priority_of(lane) or lane
  for i = 1, #entries do
    local token = digits(first_token + leased)
    job[ENTRY], leased, bytes_left = entries[i], leased + 1, bytes_left - #entries[i]
    local packed = cmsgpack.pack(job)
    unsaved[2 * leased - 1], unsaved[2 * leased], attached[leased] = token, packed, packed
    if suffix ~= '' and permits[leased] then marks[token] = suffix end
    if i == #entries or bytes_left <= 0 then
      queued[pool] = (queued[pool] or 0) - i
      return i
    end
  end
end

-- Takes up to `quota` jobs of one host. Returns when it is next due, or nothing if it has no more.
local function lease_from(pool, suffix, name, quota, rivals)
  local queue, held, grants = pool .. suffix, nil, nil
  if not call.ending then held, grants = plain_room(name, quota, rivals) end
  local host = not held and load_host(name)
  local priority, taken = top_priority(queue, name), 0
  while priority and taken < quota and bytes_left > 0 do
    local lane = key.queue(queue, name, priority)
    local left, allowed, permit, again, choice = redis.call('LLEN', lane), 0, nil, nil, nil
    -- Each job of a troubled host is chosen by itself.
    local is_single = quota == 1 or not job[ENTRY] or host and is_troubled(host.state)
    local most = is_single and 1
        or math.min(quota - taken, left, AT_ONCE, math.ceil(bytes_left / #job[ENTRY]))
    for _ = 1, most do
      if host then
        permit, again, choice = permit_for_next(host, queue, priority, rivals)
      else
        permit = grants + taken + allowed + 1
      end
      if permit == nil then break end
      allowed = allowed + 1
      permits[leased + allowed] = permit
    end
    if allowed == 0 then return again end
    if choice then
      local chosen = trouble().take_choice(host, queue, choice)
      hand_out(pool, suffix, name, chosen, {(pop(queue, name, chosen))})
      priority = top_priority(queue, name)
    else
      local entries = allowed > 1 and redis.call('LPOP', lane, digits(allowed)) or {redis.call('LPOP', lane)}
      allowed = hand_out(pool, suffix, name, priority, entries)
      -- These were larger than expected. Their starts stay spent, which is only more polite.
      for i = #entries, allowed + 1, -1 do
        redis.call('LPUSH', lane, entries[i])
        if table.remove(permits) and host then free_permit(host) end
      end
      if allowed == left then priority = close_lane(queue, name, priority) end
    end
    if permit == nil and bytes_left > 0 then return again end
    taken = taken + allowed
  end
  if host then return priority and next_start(host) end
  if taken > 0 then take_plain(name, held + taken, grants + taken, queue) end
  return priority and now
end

-- Call this even if leasing fails: until then the jobs are nowhere in Redis.
local function save_leases()
  for first = 1, #unsaved, 2000 do
    redis.call('HSET', key.leases(call.owner), unpack(unsaved, first, math.min(first + 1999, #unsaved)))
  end
  count('level', 'leased', leased)
end

-- Shares `want` among the hosts that are due, in their order.
local function lease_round(pool, suffix, want, rivals)
  local ready, soon = key.ready(pool .. suffix), digits(now + LOOKAHEAD)
  local due = redis.call('ZRANGEBYSCORE', ready, '-inf', soon, 'LIMIT', '0', digits(want))
  local before, may_have_more, scores, emptied = leased, #due == want, {}, {}
  local index, short = 1, want
  fetch_hosts(due, #due)
  while short > 0 and bytes_left > 0 do
    -- A host has given nothing, so some more get their chance.
    if may_have_more and short > #due - index + 1 then
      for _, name in ipairs(redis.call('ZRANGEBYSCORE', ready, '-inf', soon, 'LIMIT', digits(want), '64')) do
        due[#due + 1] = name
      end
      may_have_more = false
    end
    local name, hosts_left, at = due[index], #due - index + 1, now + PAUSE_POLL
    if not name then break end
    if not (any_paused and redis.call('HEXISTS', key.paused, name) == 1) then
      at = lease_from(pool, suffix, name, short <= hosts_left and 1 or math.ceil(short / hosts_left), rivals)
    end
    if at then
      local filled = #scores
      scores[filled + 1], scores[filled + 2] = at == now and now_digits or digits(at), name
    else
      emptied[#emptied + 1] = name
    end
    index, short = index + 1, before + want - leased
  end
  if #scores > 0 then redis.call('ZADD', ready, unpack(scores)) end
  if #emptied > 0 then redis.call('ZREM', ready, unpack(emptied)) end
end

-- Workers that go short share each host, so that one does not keep all its permits to itself.
local function lease_pool(pool)
  local hungry = key.hungry(pool)
  redis.call('ZADD', hungry, now_digits, call.owner)
  local rivals = redis.call('ZCARD', hungry)
  if rivals > 1 then
    rivals = rivals - redis.call('ZREMRANGEBYSCORE', hungry, '-inf', digits(now - HUNGRY_FOR))
  end
  for _ = 1, 3 do
    local before = leased
    lease_round(pool, '', call.want - leased, rivals)
    if leased == before or leased >= call.want then break end
  end
  if leased >= call.want then redis.call('ZREM', hungry, call.owner) end
end

--@lazy odd: odd_leases

-- A pool POOL~NAME has the jobs of POOL that some worker could not run (parked_jobs.py).
local function own_pools(all_pools)
  if not call.pools then return all_pools end
  local own, is_named = {}, {}
  for _, pool in ipairs(call.pools) do is_named[pool] = true end
  for _, pool in ipairs(all_pools) do
    if is_named[string.match(pool, '^[^~]*')] then own[#own + 1] = pool end
  end
  return own
end

-- `due` is when the first delayed job is.
local function lease(reply, due, is_ordinary)
  local all_pools = redis.call('SMEMBERS', key.pools)
  reply.first_token, reply.permits, reply.marks = first_token, permits, marks
  if call.ending then return odd().lease_to_skip(all_pools) end
  if not is_ordinary and redis.call('EXISTS', key.run_ends, key.paused) > 0 then
    -- The caller's next heartbeat tells it why.
    if tonumber(redis.call('GET', key.run_ends)) == call.run then return end
    if redis.call('HEXISTS', key.paused, '*') == 1 then return end
    any_paused = true
  end
  local pools, is_full = {}, {}
  for _, pool in ipairs(call.full_pools or {}) do is_full[pool] = true end
  for _, pool in ipairs(own_pools(all_pools)) do
    if not is_full[pool] then pools[#pools + 1] = pool end
  end
  local with_suspects = {}
  for _, pool in ipairs(pools) do
    if redis.call('EXISTS', key.ready(pool .. SUSPECT), key.ready(pool .. SOLO)) > 0 then
      with_suspects[#with_suspects + 1], reply.suspects = pool, true
      reply.drain = redis.call('EXISTS', key.solo_wait) == 0 and odd().lease_solo(pool)
      if reply.drain or leased > 0 then return end
    end
  end
  if call.draining then return end
  for _, pool in ipairs(with_suspects) do
    if leased == 0 and not call.has_suspect then lease_round(pool, SUSPECT, 1, 1) end
  end
  -- Starts with another pool each call, so that none starves.
  for i = 1, #pools do
    if leased < call.want then lease_pool(pools[(i + call.seq) % #pools + 1]) end
  end
  for _, pool in ipairs(with_suspects) do
    if leased == 0 and call.empty_handed then odd().lease_solo(pool) end
  end
  for _, pool in ipairs(pools) do
    local ready = lowest_score(key.ready(pool))
    if ready then due = math.min(due or math.huge, ready - LOOKAHEAD / 2) end
  end
  reply.due = due and due - now
end
