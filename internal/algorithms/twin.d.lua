---@meta
-- The two functions of each algorithm's twin. Times are in microseconds.

---Brings a counter from `at` up to `now`. Returns used, count, previous and log, and the capacity if it adapts.
---@alias Advance fun(count: number, previous: number, log: string, at: number, now: number, limit: number, span: number, earlier: number, start: number, finish: number, low: number, high: number): number, number, number, string, number?

---Records `amount` as of `when`. Returns expiry, count, previous and log.
---@alias Add fun(count: number, previous: number, log: string, amount: number, when: number, now: number, limit: number, span: number, start: number, finish: number, denied: number): number, number, number, string
