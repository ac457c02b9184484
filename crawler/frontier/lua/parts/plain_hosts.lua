-- A short way for the usual host: it has no delay and no trouble, and no other crawl or owner is
-- using it. To unpack and pack a state costs more than all of a job's commands, so such a host's
-- fields are written in a fixed order, and changed without unpacking. It is still the map of
-- permits.lua, which takes over in any other case.
--
-- Its head is `holders`, and `crawls` up to this crawl's time. That time and `grants` follow as
-- doubles, and then its start: `last`, `grid`, `phase` and `served`.

-- In msgpack: a map of seven, with a wider header than cmsgpack would choose, and the first key.
local PLAIN, NO_HOLDER, ONE_HOLDER = '\222\0\7\167holders', '\128', '\129'
local CRAWLS, DOUBLE, GRANTS = '\166crawls\129', '\203', '\166grants\203'
local WIDE_MAP, MAP_OF_ONE = 222, 129

-- `patched` has the hosts whose entry in `fetched` is newer than Redis's, each with whether it was full.
local heads, starts, patched, this_crawl = {}, {}, {}, {[crawl] = true}
local packed_owner, used_until = cmsgpack.pack(call.owner), struct.pack('>d', now + IN_USE_FOR)
local held_at = #PLAIN + #ONE_HOLDER + #packed_owner + 1

local function head_for(held)
  if heads[held] then return heads[held] end
  local holders = held == 0 and NO_HOLDER or ONE_HOLDER .. packed_owner .. cmsgpack.pack(held)
  heads[held] = PLAIN .. holders .. CRAWLS .. cmsgpack.pack(crawl) .. DOUBLE
  return heads[held]
end

local function pack_start(last, grid, phase, served)
  return cmsgpack.pack('last', last, 'grid', grid, 'phase', phase, 'served', served)
end

local function join_plain(held, grants, start)
  return head_for(held) .. used_until .. GRANTS .. struct.pack('>d', grants) .. start
end

local function is_unpaced(limits) return limits.delay == 0 and limits.interval == 0 and not call.auto end

-- Nothing unless the host was fetched and is plain. Then the caller's permits, the host's
-- concurrency, and where its grants begin.
local function read_plain(name)
  local packed = not hosts[name] and fetched[name]
  if not packed or string.byte(packed) ~= WIDE_MAP then return end
  -- A guess, which the comparison with its head checks.
  local held = string.byte(packed, #PLAIN + 1) == MAP_OF_ONE and string.byte(packed, held_at) or 0
  local head = head_for(held)
  if string.find(packed, head, 1, true) ~= 1 then return end
  local limits = strictest(name, this_crawl, false)
  if not is_unpaced(limits) then return end
  return held, limits.concurrency, #head + #used_until + 1
end

-- For a plain host that has room for `quota` more of the caller's: its permits, and the last grant.
local function plain_room(name, quota, rivals)
  local held, concurrency, at = read_plain(name)
  if not held or held + quota - 1 >= concurrency / rivals then return end
  return held, (struct.unpack('>d', fetched[name], at + #GRANTS))
end

-- Records that the caller now holds `held` permits, the last of which was the grant `grants`.
local function take_plain(name, held, grants, queue)
  starts[queue] = starts[queue] or pack_start(now, now, math.random(), crawl .. queue)
  fetched[name], patched[name] = join_plain(held, grants, starts[queue]), false
end

-- Frees permits after as many successes. False if the host is not plain.
local function free_plain(name, count)
  local held, concurrency, at = read_plain(name)
  if not held or held < count then return false end
  fetched[name] = head_for(held - count) .. used_until .. string.sub(fetched[name], at)
  patched[name] = held >= concurrency
  return true
end

local function is_plain_host(host)
  local state, fields = host.state, 0
  if not (state.served and state.last and state.last <= now and is_unpaced(host.limits)) then return false end
  for _ in next, state do fields = fields + 1 end
  -- These two can go: a start that took no time has none to give back, and the turn is over.
  fields = fields - (state.undo and 1 or 0) - (state.turn_until and 1 or 0)
  local other_crawl = next(state.crawls, (next(state.crawls)))
  return fields == 7 and not other_crawl and host.busy == (state.holders[call.owner] or 0)
end

local function pack_state(host)
  local state = host.state
  if not is_plain_host(host) then return cmsgpack.pack(state) end
  return join_plain(host.busy, state.grants, pack_start(state.last, state.grid, state.phase, state.served))
end

-- Writes every host that the call has changed, plain or not.
local function save_hosts()
  local usual_ttl = digits(HOST_TTL)
  for name in next, patched do
    if not hosts[name] then redis.call('SET', key.host(name), fetched[name], 'PX', usual_ttl) end
  end
  for name, host in next, hosts do
    local state, at, held = host.state, next_start(host), held_until(host)
    local wait = (at > now or held > now) and math.ceil(math.max(at, held) - now) or 0
    state.crawls[crawl] = now + wait + IN_USE_FOR
    -- Only a permit that is still held can give its start back.
    if host.busy == 0 and state.undo then state.undo = nil end
    local ttl = wait == 0 and usual_ttl or digits(wait + HOST_TTL)
    redis.call('SET', key.host(name), pack_state(host), 'PX', ttl)
  end
end
