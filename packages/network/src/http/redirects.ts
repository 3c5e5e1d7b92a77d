import { excerpt } from './describe.js';

const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 10;

interface Redirectable {
  readonly method: string;
  readonly url: URL;
  readonly body?: unknown;
}

/** The result of one request in a chain of redirects. */
export interface Hop<Response> {
  readonly response: Response;
  readonly status?: number | undefined;
  /** The `Location` header. Without it, the response is final whatever its status. */
  readonly location?: string | null | undefined;
  /** Frees a response that is not final. */
  readonly discard?: () => void;
}

/** A redirect that is not followed. The message has no subject, as in `was redirected more than 10 times`. */
export class RedirectError extends Error {}

/** Where a link leads, without credentials or a fragment. Undefined if it is no HTTP URL. */
export function resolveLink(link: string, base: URL): URL | undefined {
  if (!URL.canParse(link, base.href)) return undefined;
  const url = new URL(link, base);
  if (url.protocol !== 'http:' && url.protocol !== 'https:') return undefined;
  return Object.assign(url, { username: '', password: '', hash: '' });
}

function redirect<Request extends Redirectable>(request: Request, status: number, location: string): Request {
  const url = resolveLink(location, request.url);
  if (!url) throw new RedirectError(`was redirected to "${excerpt(location)}", which is not an HTTP URL`);
  if (request.url.protocol === 'https:' && url.protocol === 'http:') {
    throw new RedirectError('was redirected from https: to http:, which is not encrypted');
  }
  const becomesGet = status === 303 ? request.method !== 'HEAD' : status < 303 && request.method === 'POST';
  return becomesGet ? { ...request, url, method: 'GET', body: undefined } : { ...request, url };
}

/**
 * Calls `send` with the request, and again for each redirect. A redirect may lead to another origin, so `send` must add
 * credentials itself, and only for the origin that they belong to.
 */
export async function followRedirects<Request extends Redirectable, Response>(
  first: Request,
  send: (request: Request) => Promise<Hop<Response>>,
): Promise<Response> {
  let request = first;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const { response, status = 0, location, discard } = await send(request);
    if (!location || !REDIRECT_STATUSES.includes(status)) return response;
    discard?.();
    request = redirect(request, status, location);
  }
  throw new RedirectError(`was redirected more than ${MAX_REDIRECTS} times`);
}
