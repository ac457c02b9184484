-- The scripts' side of keys.py. KEYS[1] is the crawl's prefix on one shard.
local crawl = KEYS[1]
local shard = string.match(crawl, '^[^}]*}:')
-- Lua turns numbers into text slowly.
local queue_prefixes = {}
local key = {
  alive = function(owner) return shard .. 'alive:' .. owner end,
  host = function(host) return shard .. 'host:' .. host end,
  policy = function(id) return shard .. 'policy:' .. id end,
  holds = shard .. 'holds',
  held_origins = shard .. 'held_origins',

  lanes = function(pool, host) return crawl .. 'lanes:' .. pool .. '|' .. host end,
  leases = function(owner) return crawl .. 'leases:' .. owner end,
  once = function(run) return crawl .. 'once:' .. run end,
  policies = function(of_crawl) return of_crawl .. 'policies' end,
  queue = function(pool, host, priority)
    queue_prefixes[priority] = queue_prefixes[priority] or crawl .. 'queue:' .. priority .. '|'
    return queue_prefixes[priority] .. pool .. '|' .. host
  end,
  ready = function(pool) return crawl .. 'ready:' .. pool end,
  drift = function(host, schema) return crawl .. 'drift:' .. schema .. '|' .. host end,
  delivered = function(generation) return crawl .. 'delivered:' .. generation end,
  fates = function(generation) return crawl .. 'fates:' .. generation end,
  hungry = function(pool) return crawl .. 'hungry:' .. pool end,
  job_id = function(digest) return crawl .. 'job_id:' .. digest end,
  seen = function(generation) return crawl .. 'seen:' .. generation end,
  tenure = function(owner) return crawl .. 'session:' .. owner end,
}
-- Any other, such as `key.dead`, is one that a crawl has once. A call names only a few of them.
setmetatable(key, {__index = function(_, name)
  key[name] = crawl .. name
  return key[name]
end})
