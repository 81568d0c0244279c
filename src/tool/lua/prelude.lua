-- Builds the world that a script sees, and gives the function that runs one.
--
-- What could differ in a replay is replaced, and so is what could loop in C, where no limit reaches.

local host, seed = ...
local raw = {
  concat = table.concat, date = os.date, format = string.format, insert = table.insert, load = load,
  move = table.move, next = next, pcall = pcall, randomseed = math.randomseed, remove = table.remove,
  rep = string.rep, setmetatable = setmetatable, sort = table.sort, sub = string.sub, time = os.time,
  tostring = tostring,
}
local error, ipairs, rawget, select, type = error, ipairs, rawget, select, type
-- The real one of a table, whatever a script has since put into it.
local getmetatable = host.metatable
local pack, unpack, tointeger = table.pack, table.unpack, math.tointeger

-- No list that fits in memory is longer.
local LONGEST = 1 << 22

local env = {
  assert = assert, error = error, ipairs = ipairs, rawequal = rawequal,
  rawget = rawget, rawlen = rawlen, rawset = rawset, select = select, tonumber = tonumber, type = type,
  math = math, string = string, table = table, utf8 = utf8, _VERSION = _VERSION,
}
env._G = env

-- Errors

local function settle(ok, ...)
  if ok then return true, ... end
  return false, host.caught((...))
end

function env.pcall(f, ...) return settle(raw.pcall(f, ...)) end

-- Lua's own runs the handler with the limits switched off.
function env.xpcall(f, handler, ...)
  local results = pack(env.pcall(f, ...))
  if results[1] then return unpack(results, 1, results.n) end
  return false, (handler(results[2]))
end

-- A script that could change a shared metatable could give it a finalizer, which runs without limits.
function env.getmetatable(value)
  local meta = getmetatable(value)
  return not rawequal(meta, host.array_mark) and meta or nil
end

function env.setmetatable(t, meta)
  for _, name in ipairs(type(meta) == "table" and { "__gc", "__mode", "__metatable" } or {}) do
    if rawget(meta, name) ~= nil then error(name .. " is not available", 2) end
  end
  return raw.setmetatable(t, meta)
end

-- Order

local PLAIN = { number = 1, string = 2, boolean = 3, ["nil"] = 4 }

local function comes_first(a, b)
  local kind_a, kind_b = PLAIN[type(a)], PLAIN[type(b)]
  if kind_a ~= kind_b then return kind_a < kind_b end
  if kind_a == PLAIN.boolean then return b and not a end
  return a < b
end

local function checked_key(key)
  if not PLAIN[type(key)] then error("a table with a " .. type(key) .. " as a key has no order", 3) end
  return key
end

function env.next(t, after)
  local least
  for key in raw.next, t do
    checked_key(key)
    if (after == nil or comes_first(after, key)) and (least == nil or comes_first(key, least)) then least = key end
  end
  if least == nil then return nil end
  return least, rawget(t, least)
end

function env.pairs(t)
  local meta = getmetatable(t)
  if type(meta) == "table" and meta.__pairs then return meta.__pairs(t) end
  local keys, index = {}, 0
  for key in raw.next, t do keys[#keys + 1] = checked_key(key) end
  raw.sort(keys, comes_first)
  return function()
    repeat index = index + 1 until keys[index] == nil or rawget(t, keys[index]) ~= nil
    local key = keys[index]
    if key ~= nil then return key, rawget(t, key) end
  end, t, nil
end

-- Lua's own picks pivots by the clock, so equal items could come in another order.
function table.sort(list, less)
  less = less or function(a, b) return a < b end
  local count, from, width = #list, table.move(list, 1, #list, 1, {}), 1
  while width < count do
    local to = {}
    for start = 1, count, 2 * width do
      local left, right = start, start + width
      local left_end, right_end = math.min(right, count + 1), math.min(right + width, count + 1)
      for place = start, right_end - 1 do
        if left < left_end and (right >= right_end or not less(from[right], from[left])) then
          to[place], left = from[left], left + 1
        else
          to[place], right = from[right], right + 1
        end
      end
    end
    from, width = to, 2 * width
  end
  raw.move(from, 1, count, 1, list)
end

local function checked_length(length)
  if length > LONGEST then error("the list is too long", 3) end
end

-- A length from a metamethod could change between the check and the use.
local function checked_list(list)
  local meta = getmetatable(list)
  if meta and rawget(meta, "__len") ~= nil then error("a list without __len is needed here", 3) end
  checked_length(#list)
  return list
end

function table.insert(list, ...)
  return raw.insert(select("#", ...) == 1 and list or checked_list(list), ...)
end

function table.remove(list, ...)
  return raw.remove(select("#", ...) == 0 and list or checked_list(list), ...)
end

function table.move(list, first, last, ...)
  first, last = tointeger(first), tointeger(last)
  checked_length(last + 0.0 - first)
  return raw.move(list, first, last, ...)
end

function table.concat(list, separator, first, last)
  first, last = tointeger(first or 1), tointeger(last or #list)
  checked_length(last + 0.0 - first)
  return raw.concat(list, separator, first, last)
end

-- Text without addresses

local function text_of(value)
  if PLAIN[type(value)] then return raw.tostring(value) end
  local meta = getmetatable(value)
  local own = type(meta) == "table" and rawget(meta, "__tostring")
  if own then return text_of(own(value)) end
  return value == host.null and "null" or type(value)
end
env.tostring = text_of

function env.print(...)
  local words = pack(...)
  for index = 1, words.n do words[index] = text_of(words[index]) end
  host.print(raw.concat(words, "\t"))
end

function string.format(template, ...)
  local last = 0
  repeat
    local _, found_end, conversion = host.scan(template, "%%[-+ #.%d]*(.)", last, 0)
    if conversion == "p" then error("%p is not available", 2) end
    last = found_end
  until not last
  local values = pack(...)
  for index = 1, values.n do
    if not PLAIN[type(values[index])] then values[index] = text_of(values[index]) end
  end
  return raw.format(template, unpack(values, 1, values.n))
end

function string.rep(text, count, separator)
  if text == "" and (separator or "") == "" then return "" end
  return raw.rep(text, count, separator)
end

string.dump = nil

-- Patterns

local SEARCH, UNANCHORED, LITERAL = 0, 1, 2

local function as_text(value)
  if type(value) == "number" then return raw.tostring(value) end
  if type(value) ~= "string" then error("string expected, got " .. type(value), 3) end
  return value
end

local function offset(text, init)
  init = tointeger(init or 1) or error("the position is not an integer", 3)
  return init > 0 and init - 1 or init < 0 and math.max(#text + init, 0) or 0
end

local function captures(text, first, last, ...)
  if not first then return nil end
  if select("#", ...) == 0 then return raw.sub(text, first, last) end
  return ...
end

local function or_nil(first, ...)
  if first then return first, ... end
  return nil
end

function string.find(text, pattern, init, plain)
  text, pattern = as_text(text), as_text(pattern)
  plain = plain or not host.scan(pattern, "[%^$*+?.([%%-]", 0, SEARCH)
  return or_nil(host.scan(text, pattern, offset(text, init), plain and LITERAL or SEARCH))
end

function string.match(text, pattern, init)
  text = as_text(text)
  return captures(text, host.scan(text, as_text(pattern), offset(text, init), SEARCH))
end

-- Gives each match as a list of its first and last position and its captures. No empty one follows another.
local function matches(text, pattern, from, how)
  local last_end
  return function()
    local found = pack(host.scan(text, pattern, from, how))
    if found[1] and found[2] == last_end then found = pack(host.scan(text, pattern, from + 1, how)) end
    if not found[1] then return nil end
    from, last_end = found[2], found[2]
    return found
  end
end

function string.gmatch(text, pattern, init)
  text = as_text(text)
  local next_match = matches(text, as_text(pattern), offset(text, init), UNANCHORED)
  return function() return captures(text, unpack(next_match() or {})) end
end

local function expanded(template, whole, ...)
  local values, pieces, from = { ... }, {}, 0
  while true do
    local at = host.scan(template, "%", from, LITERAL)
    if not at then return raw.concat(pieces) .. raw.sub(template, from + 1) end
    local code = raw.sub(template, at + 1, at + 1)
    local value = code == "%" and "%" or code == "0" and whole or values[tonumber(code) or false]
    if not value then error("invalid use of '%' in replacement", 3) end
    pieces[#pieces + 1] = raw.sub(template, from + 1, at - 1) .. value
    from = at + 1
  end
end

function string.gsub(text, pattern, replacement, most)
  text, pattern = as_text(text), as_text(pattern)
  local kind, pieces, from, count = type(replacement), {}, 1, 0
  most = math.min(most or math.maxinteger, raw.sub(pattern, 1, 1) == "^" and 1 or math.maxinteger)
  local next_match = matches(text, pattern, 0, SEARCH)
  while count < most do
    local found = next_match()
    if not found then break end
    local whole = raw.sub(text, found[1], found[2])
    local value
    if kind == "function" then
      value = replacement(captures(text, unpack(found)))
    elseif kind == "table" then
      value = replacement[captures(text, unpack(found))]
    else
      value = expanded(as_text(replacement), whole, captures(text, unpack(found)))
    end
    pieces[#pieces + 1] = raw.sub(text, from, found[1] - 1) .. as_text(value or whole)
    from, count = found[2] + 1, count + 1
  end
  return raw.concat(pieces) .. raw.sub(text, from), count
end

-- Time and chance

raw.randomseed(seed)

function math.randomseed(own) raw.randomseed(own or seed) end

env.os = {
  time = function(date) return date and raw.time(date) or host.time() end,
  date = function(format, time) return raw.date(format, time or host.time()) end,
}

-- Calls

local function call_all(requests)
  if #requests == 0 then return {} end
  local results = host.call(requests)
  for index, result in ipairs(results) do
    if result.failed then error(requests[index][1] .. ": " .. result.value, 0) end
  end
  return results
end

local function request(name, args)
  if type(name) ~= "string" then error("a call is a tool's name and its arguments", 3) end
  if args ~= nil and type(args) ~= "table" then error(name .. " takes one table of named arguments", 3) end
  return { name, args or {} }
end

-- So tools.clock.now() and tools["clock.now"]() are the same.
local function tool(name)
  return raw.setmetatable({}, {
    __index = function(_, part) return tool(name and name .. "." .. part or part) end,
    __call = function(_, args) return call_all({ request(name, args) })[1].value end,
  })
end
env.tools = tool()

function env.parallel(calls)
  local requests, values = {}, {}
  for index, call in ipairs(calls) do requests[index] = request(call[1] or call.tool, call[2] or call.args) end
  for index, result in ipairs(call_all(requests)) do values[index] = result.value end
  return raw.setmetatable(values, host.array_mark)
end

local function in_workspace(path)
  return (string.gsub(as_text(path), "^/workspace/+", ""))
end

env.fs = {
  read = function(path)
    local result = call_all({ { "read", { path = in_workspace(path) } } })[1]
    if result.parts > 1 then error(path .. " is a picture, or too long for one read; use tools.read", 2) end
    -- Writing such text back would damage the file.
    if host.scan(result.value, "\u{FFFD}", 0, LITERAL) then error(path .. " is not UTF-8; use tools.read", 2) end
    return result.value
  end,
  write = function(path, text) call_all({ { "write", { path = in_workspace(path), content = as_text(text) } } }) end,
}

env.json = {
  encode = host.encode, decode = host.decode, null = host.null,
  array = function(list) return raw.setmetatable(list or {}, host.array_mark) end,
}

return function(script, ...)
  local chunk, mistake = raw.load(script, "=script", "t", env)
  if not chunk then return false, mistake end
  local ok, result = env.pcall(chunk, ...)
  if ok then return true, result end
  return false, type(result) == "table" and not getmetatable(result) and host.encode(result) or text_of(result)
end
