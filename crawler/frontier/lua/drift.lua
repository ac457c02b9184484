-- Watches what hosts' records look like. Each of `pages` is {host, schema, url, usable, the
-- schema's empty fields}. Pages are judged in blocks, against the blocks before them. A host whose
-- usable share or a reliable field collapses is paused, and its past is forgotten: after a resume,
-- what comes is the new normal. Answers `alarms`, the reason for each pause by host.
--@include call keys
local BLOCK, MEMORY, TTL = 15, 600, 30 * 86400000
local watched, alarms = {}, {}
redis.call('DEL', key.room)  -- A first write that passes on a full Redis.

local function new_block() return {pages = 0, usable = 0, empty = {}, samples = {}} end

local function sample(block, name, url)
  block.samples[name] = block.samples[name] or {}
  if #block.samples[name] < 3 then table.insert(block.samples[name], url) end
end

local function collapse(past, block)
  local unusable = past.pages >= BLOCK and past.usable >= 0.6 * past.pages
                   and block.usable <= 0.2 * BLOCK
  -- An optional field needs a longer and cleaner past, since some are missing by nature.
  local enough, rarely, mostly = 3 * BLOCK, 0.02, 0.9
  if unusable then enough, rarely, mostly = BLOCK, 0.4, 0.5 end
  local gone = {}
  for field, empty in pairs(block.empty) do
    if past.pages >= enough and (past.empty[field] or 0) <= rarely * past.pages
        and empty >= mostly * BLOCK then
      gone[#gone + 1] = field
    end
  end
  if not unusable and #gone == 0 then return nil end
  table.sort(gone)
  return string.format('drift: %s%d of the last %d records are usable. Samples: %s',
    #gone > 0 and table.concat(gone, ', ') .. ' went missing, and ' or '', block.usable, BLOCK,
    table.concat(block.samples[unusable and '' or gone[1]], ' '))
end

local function remember(past, block)
  local keep = past.pages >= MEMORY and 1 - BLOCK / MEMORY or 1
  past.pages, past.usable = past.pages * keep + BLOCK, past.usable * keep + block.usable
  for field, empty in pairs(past.empty) do past.empty[field] = empty * keep end
  for field, empty in pairs(block.empty) do past.empty[field] = (past.empty[field] or 0) + empty end
end

for _, page in ipairs(call.pages) do
  local host, url = page[1], page[3]
  if redis.call('HEXISTS', key.paused, host) == 0 then
    local name = key.drift(host, page[2])
    if not watched[name] then
      local packed = redis.call('GET', name)
      watched[name] = packed and cmsgpack.unpack(packed) or {past = new_block(), block = new_block()}
    end
    local state = watched[name]
    local block = state.block
    block.pages = block.pages + 1
    if page[4] then block.usable = block.usable + 1 else sample(block, '', url) end
    for _, field in ipairs(page[5]) do
      block.empty[field] = (block.empty[field] or 0) + 1
      if (state.past.empty[field] or 0) <= 0.4 * state.past.pages then sample(block, field, url) end
    end
    if block.pages == BLOCK then
      alarms[host] = collapse(state.past, block)
      if alarms[host] then
        redis.call('HSET', key.paused, host, alarms[host])
        state.past = new_block()
      else
        remember(state.past, block)
      end
      state.block = new_block()
    end
  end
end
for name, state in pairs(watched) do
  -- A broad crawl's many hosts with a page or two are not worth remembering for long.
  redis.call('SET', name, cmsgpack.pack(state), 'PX', state.past.pages > 0 and TTL or 3600000)
end
return cmsgpack.pack({alarms = alarms})
