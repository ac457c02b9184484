-- Decides which overdue downloads to cut short, so that their host's other jobs get the permits.
--
-- hosts   a list of {host, downloads}: all that the caller has overdue there, each as
--         {lease token, URL, for how long it has been silent}
--
-- Answers with `cut`, the tokens of those to end. Each worker hears of its own at its next call.
-- A host's record holds `owners` (owner -> {at, downloads, is_cut}) and the last cut's `url`, `silence`.
--@include call keys counts queues limits permits plain_hosts trouble
local TOKEN, URL, SILENCE = 1, 2, 3
local NEWS_LASTS, CUT_REMEMBERED = 1500, 600000
-- A download that leaves its host some permits may be silent this many times as long.
local LENIENCE = 3
-- The first write, which also passes on a full Redis.
redis.call('DEL', key.room)

local function is_costly(host, overdue, silence, patience)
  local concurrency = host.limits.concurrency
  if #overdue >= concurrency then return silence >= patience end
  local is_short = host.busy >= concurrency and next_start(host) <= now
  return is_short and #overdue > concurrency / 5 and silence >= LENIENCE * patience
end

local function judge(name, record)
  local overdue, silence = {}, math.huge
  for owner, own in pairs(record.owners) do
    if own.at < now - NEWS_LASTS then record.owners[owner] = nil end
    for _, download in ipairs(record.owners[owner] and not own.is_cut and own.downloads or {}) do
      overdue[#overdue + 1], silence = download[URL], math.min(silence, download[SILENCE])
    end
  end
  if record.at and record.at < now - CUT_REMEMBERED then record.at, record.url, record.silence = nil end
  -- Each cut doubles the wait for the next, so a page that is only slow gets through in the end.
  local patience = math.max(call.patience, 2 * (record.silence or 0))
  local host = load_host(name)
  if host.state.open_until or not is_costly(host, overdue, silence, patience) then return end
  if not trouble().shelve_overdue(host, overdue, record.url, 2 * silence) then return end
  for _, own in pairs(record.owners) do own.is_cut = true end
  record.at, record.url, record.silence = now, overdue[1], silence
end

local cut = {}
for _, report in ipairs(call.hosts) do
  local name, downloads = crawl .. 'overdue:' .. report[1], report[2]
  local packed = redis.call('GET', name)
  local record = packed and cmsgpack.unpack(packed) or {owners = {}}
  local own = record.owners[call.owner]
  if not (own and own.is_cut) then
    own = {at = now, downloads = downloads}
    record.owners[call.owner] = own
    judge(report[1], record)
  end
  if own.is_cut then
    for _, download in ipairs(own.downloads) do cut[#cut + 1] = download[TOKEN] end
    record.owners[call.owner] = nil
  end
  redis.call('SET', name, cmsgpack.pack(record), 'PX', record.at and CUT_REMEMBERED or NEWS_LASTS)
end
save_hosts()
return cmsgpack.pack({cut = cut, now = now})
