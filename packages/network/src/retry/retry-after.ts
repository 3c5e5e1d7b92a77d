/** Headers as `fetch` gives them, or by their lower-case names as `node:http` does. */
export type ResponseHeaders = Pick<Headers, 'get'> | Readonly<Record<string, unknown>>;

function readHeader(headers: ResponseHeaders, name: string): string {
  const value: unknown = typeof headers.get === 'function' ? headers.get(name) : Reflect.get(headers, name);
  return typeof value === 'string' ? value : '';
}

/** The time at which the server will take requests again, in milliseconds since 1970. NaN if it names none. */
function parseResumeTime(headers: ResponseHeaders): number {
  const retryAfter = readHeader(headers, 'retry-after');
  const isDate = /\d:\d\d/.test(retryAfter);
  // Of HTTP's three date formats, the one that ends in the year does not say that it is GMT.
  if (isDate) return Date.parse(retryAfter.replace(/ \d{4}$/, '$& GMT'));

  const reset = readHeader(headers, 'x-ratelimit-reset');
  const isQuotaUsedUp = readHeader(headers, 'x-ratelimit-remaining') === '0';
  return isQuotaUsedUp && /^\d{10}$/.test(reset) ? Number(reset) * 1000 : NaN;
}

/** The milliseconds for which a response asks the client to wait, by `Retry-After` or `X-RateLimit-Reset`. */
export function parseRetryAfter(headers: ResponseHeaders): number | undefined {
  const retryAfter = readHeader(headers, 'retry-after');
  if (/^\d+(?:\.\d+)?$/.test(retryAfter)) return Number(retryAfter) * 1000;

  const resumeTime = parseResumeTime(headers);
  if (Number.isNaN(resumeTime)) return undefined;
  // The server's clock may differ from ours, so a date counts from the response's own.
  const now = Date.parse(readHeader(headers, 'date')) || Date.now();
  return Math.max(0, resumeTime - now);
}
