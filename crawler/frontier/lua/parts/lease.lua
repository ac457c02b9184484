-- Hands out jobs that politeness allows now. Each is {token, job, permit, mark}, where the mark is
-- 'suspect', 'solo', 'doomed' (its host was given up, or the run is ending, and there is no permit) or ''.
local HUNGRY_FOR, DRAIN_FOR, PAUSE_POLL = 300, 2000, 1000
local MARKS = {[''] = '', [SUSPECT] = 'suspect', [SOLO] = 'solo'}
-- Bounds one answer, which Redis also keeps until the caller's next call.
local bytes_left = 4 * 1024 * 1024
local leased, own_leases, any_paused = {}, key.leases(call.owner), false

local function lease_from(pool, suffix, name, quota, rivals)
  local host, queue = load_host(name), pool .. suffix
  local priority, again = top_priority(queue, name), nil
  local before = #leased
  while priority and #leased < before + quota and bytes_left > 0 do
    local permit, mark, choice = false, MARKS[suffix], nil
    local gave_up = host.state.gave_up
    if call.ending
        or gave_up and born_of(redis.call('LINDEX', key.queue(queue, name, priority), 0)) <= gave_up then
      mark = 'doomed'
    else
      choice = is_troubled(host.state) and trouble().choose(host, queue, priority)
      if choice and choice.again then
        again = choice.again
        break
      elseif choice and choice.doomed then
        mark = 'doomed'
      else
        permit, again = take_permit(host, crawl .. queue, rivals)
        if not permit then break end
      end
    end
    if choice then priority = trouble().take_choice(host, queue, choice) end
    local job = {name, pool, priority < -ASIDE and trouble().priority_of(priority) or priority}
    job[ENTRY], priority = pop(queue, name, priority)
    if choice then priority = top_priority(queue, name) end
    local token = call.seq * 4096 + #leased
    redis.call('HSET', own_leases, token, cmsgpack.pack(job))
    leased[#leased + 1] = {token, job, permit, mark}
    bytes_left = bytes_left - #job[ENTRY]
  end
  count('level', 'leased', #leased - before)
  count('level', 'queued', before - #leased)
  count('level', 'queued:' .. pool, before - #leased)
  if priority then
    redis.call('ZADD', key.ready(queue), again or next_start(host), name)
  else
    redis.call('ZREM', key.ready(queue), name)
  end
end

local function lease_round(pool, suffix, want, rivals)
  local ready = key.ready(pool .. suffix)
  local due = redis.call('ZRANGEBYSCORE', ready, '-inf', now + LOOKAHEAD, 'LIMIT', 0, want + 64)
  local goal = #leased + want
  for index, name in ipairs(due) do
    if #leased >= goal or bytes_left <= 0 then break end
    if any_paused and redis.call('HEXISTS', key.paused, name) == 1 then
      redis.call('ZADD', ready, now + PAUSE_POLL, name)
    else
      lease_from(pool, suffix, name, math.ceil((goal - #leased) / (#due - index + 1)), rivals)
    end
  end
end

-- Workers that go short share each host, so that one does not keep all its permits to itself.
local function lease_pool(pool)
  local hungry = key.hungry(pool)
  redis.call('ZADD', hungry, now, call.owner)
  local rivals = redis.call('ZCARD', hungry)
  if rivals > 1 then rivals = rivals - redis.call('ZREMRANGEBYSCORE', hungry, '-inf', now - HUNGRY_FOR) end
  for _ = 1, 3 do
    local before = #leased
    lease_round(pool, '', call.want - #leased, rivals)
    if #leased == before or #leased >= call.want then break end
  end
  if #leased >= call.want then redis.call('ZREM', hungry, call.owner) end
end

-- True if the caller is to finish what it holds, so that it can take a job that must run alone.
local function lease_solo(pool)
  if (lowest_score(key.ready(pool .. SOLO)) or math.huge) > now + LOOKAHEAD then return false end
  if call.empty_handed then
    lease_round(pool, SOLO, 1, 1)
    if #leased > 0 then redis.call('SET', key.solo_wait, 1, 'PX', SOLO_WAIT) end
    return false
  end
  if (redis.call('GET', key.drainer) or call.owner) ~= call.owner then return false end
  redis.call('SET', key.drainer, call.owner, 'PX', DRAIN_FOR)
  return true
end

-- A run that is ended early has its jobs skipped, whatever their pool and whatever holds them up.
local function lease_to_skip(all_pools)
  for _, pool in ipairs(all_pools) do
    for _, suffix in ipairs({'', SUSPECT, SOLO}) do
      for _, name in ipairs(redis.call('ZRANGE', key.ready(pool .. suffix), 0, call.want)) do
        if #leased >= call.want then return end
        lease_from(pool, suffix, name, call.want - #leased)
      end
    end
  end
end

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

local function lease(reply, all_pools)
  if call.ending then return lease_to_skip(all_pools) end
  if redis.call('EXISTS', key.run_ends, key.paused) > 0 then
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
      with_suspects[#with_suspects + 1] = pool
      reply.drain = redis.call('EXISTS', key.solo_wait) == 0 and lease_solo(pool)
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
    if #leased == 0 and call.empty_handed then lease_solo(pool) end
  end
  local due = lowest_score(key.delayed)
  for _, pool in ipairs(pools) do
    local ready = lowest_score(key.ready(pool))
    if ready then due = math.min(due or math.huge, ready - LOOKAHEAD / 2) end
  end
  reply.due = due and due - now
end

-- A host that was full may have room again.
local function wake(name, all_pools)
  for _, pool in ipairs(all_pools) do
    redis.call('ZADD', key.ready(pool), 'XX', 'LT', now, name)
  end
end

-- A permit without a job, or a new start for a permit that is already held.
-- Answers {permit} or {false, time until the host may be asked again, what holds it}.
local function ask(name, has_permit)
  local host = load_host(name)
  if held_until(host) > now then
    return {false, held_until(host) - now, host.state.gave_up and 'down' or 'pause'}
  end
  if has_permit then return {take_start(host)} end
  local permit, again = take_permit(host, 'inline', 1)
  return permit and {permit} or {false, again - now, ''}
end
