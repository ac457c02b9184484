-- Hands out jobs that politeness allows now. Each is {token, job, permit, mark}, where the mark is
-- 'suspect', 'solo', 'doomed' (its host was given up, or the run is ending, and there is no permit) or ''.
local HUNGRY_FOR, PAUSE_POLL = 300, 1000
-- Bounds one answer, which Redis also keeps until the caller's next call.
local bytes_left = 4 * 1024 * 1024
-- `unsaved` has each token and its job, for `save_leases`.
local leased, unsaved, leased_by_pool, any_paused = {}, {}, {}, false

-- Takes up to `quota` jobs of one host. Returns when it is next due, or nothing if it has no more.
local function lease_from(pool, suffix, name, quota, rivals)
  local host, queue = load_host(name), pool .. suffix
  local state, taker, total = host.state, crawl .. queue, #leased
  local priority, goal, lane, left = top_priority(queue, name), total + quota, nil, nil
  while priority and total < goal and bytes_left > 0 do
    local permit, choice, again = false, nil, nil
    local is_doomed = call.ending or state.gave_up
        and born_of(redis.call('LINDEX', key.queue(queue, name, priority), 0)) <= state.gave_up
    if not is_doomed then
      choice = is_troubled(state) and trouble().choose(host, queue, priority)
      if choice and choice.again then return choice.again end
      is_doomed = choice and choice.doomed
    end
    if not is_doomed then
      permit, again = take_permit(host, taker, rivals)
      if not permit then return again end
    end
    local job = {name, pool, priority, false}
    if choice then
      priority = trouble().take_choice(host, queue, choice)
      job[PRIORITY], job[ENTRY] = priority, pop(queue, name, priority)
      priority, lane = top_priority(queue, name), nil
    else
      if not lane then
        lane = key.queue(queue, name, priority)
        left = redis.call('LLEN', lane)
      end
      job[ENTRY], left = redis.call('LPOP', lane), left - 1
      if left <= 0 then priority, lane = close_lane(queue, name, priority), nil end
    end
    if job[PRIORITY] < -ASIDE then job[PRIORITY] = trouble().priority_of(job[PRIORITY]) end
    local token = call.seq * 4096 + total
    local mark = is_doomed and 'doomed' or suffix == '' and '' or suffix == SOLO and 'solo' or 'suspect'
    total, bytes_left = total + 1, bytes_left - #job[ENTRY]
    unsaved[2 * total - 1], unsaved[2 * total] = digits(token), cmsgpack.pack(job)
    leased[total], leased_by_pool[pool] = {token, job, permit, mark}, (leased_by_pool[pool] or 0) + 1
  end
  return priority and next_start(host)
end

-- Call this even if leasing fails: until then the jobs are nowhere in Redis.
local function save_leases()
  for first = 1, #unsaved, 2000 do
    redis.call('HSET', key.leases(call.owner), unpack(unsaved, first, math.min(first + 1999, #unsaved)))
  end
  count('level', 'leased', #leased)
  count('level', 'queued', -#leased)
  for pool, jobs in pairs(leased_by_pool) do count('level', 'queued:' .. pool, -jobs) end
end

-- Shares `want` among the hosts that are due, in their order.
local function lease_round(pool, suffix, want, rivals)
  local ready, soon = key.ready(pool .. suffix), digits(now + LOOKAHEAD)
  local due = redis.call('ZRANGEBYSCORE', ready, '-inf', soon, 'LIMIT', '0', digits(want))
  local before, may_have_more, scores, emptied = #leased, #due == want, {}, {}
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
    index, short = index + 1, before + want - #leased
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
    local before = #leased
    lease_round(pool, '', call.want - #leased, rivals)
    if #leased == before or #leased >= call.want then break end
  end
  if #leased >= call.want then redis.call('ZREM', hungry, call.owner) end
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
local function lease(reply, all_pools, due, is_plain)
  if call.ending then return odd().lease_to_skip(all_pools) end
  if not is_plain and redis.call('EXISTS', key.run_ends, key.paused) > 0 then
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
      if reply.drain or #leased > 0 then return end
    end
  end
  if call.draining then return end
  for _, pool in ipairs(with_suspects) do
    if #leased == 0 and not call.has_suspect then lease_round(pool, SUSPECT, 1, 1) end
  end
  -- Starts with another pool each call, so that none starves.
  for i = 1, #pools do
    if #leased < call.want then lease_pool(pools[(i + call.seq) % #pools + 1]) end
  end
  for _, pool in ipairs(with_suspects) do
    if #leased == 0 and call.empty_handed then odd().lease_solo(pool) end
  end
  for _, pool in ipairs(pools) do
    local ready = lowest_score(key.ready(pool))
    if ready then due = math.min(due or math.huge, ready - LOOKAHEAD / 2) end
  end
  reply.due = due and due - now
end

-- The hosts that have had permits back may have room again.
local function wake(all_pools)
  local scores, filled = {}, 0
  local function send()
    for _, pool in ipairs(all_pools) do
      redis.call('ZADD', key.ready(pool), 'XX', 'LT', unpack(scores, 1, filled))
    end
    filled = 0
  end
  for name in pairs(hosts) do
    scores[filled + 1], scores[filled + 2], filled = now_digits, name, filled + 2
    if filled == 2000 then send() end
  end
  if filled > 0 then send() end
end

-- A permit without a job, or a new start for a permit that is already held.
-- Answers {permit} or {false, time until the host may be asked again, what holds it}.
local function ask(name, has_permit)
  local host = load_host(name)
  if held_until(host) > now then
    return {false, held_until(host) - now, host.state.gave_up and 'down' or 'pause'}
  end
  if has_permit then return {take_start(host, next_start(host))} end
  local permit, again = take_permit(host, 'inline', 1)
  return permit and {permit} or {false, again - now, ''}
end
