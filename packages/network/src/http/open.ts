// The one place where Millrace starts an HTTP request. It uses `node:http`, because `fetch` takes no proxy on Node 20,
// and always decompresses a body, so that it can neither give a file's stored bytes nor resume them.
import type { ClientRequest, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { findProxy } from './proxy-settings.js';

type BodyStream = AsyncIterable<Uint8Array | string>;

export interface HttpRequest {
  readonly method: string;
  /** Holds no user name or password. Those go in an `authorization` header. */
  readonly url: URL;
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string | BodyStream | undefined;
}

async function startRequest(request: HttpRequest, signal: AbortSignal): Promise<ClientRequest> {
  const { method, url, body } = request;
  const headers: OutgoingHttpHeaders = { 'user-agent': 'millrace', ...request.headers };
  if (typeof body === 'string') headers['content-length'] = Buffer.byteLength(body);
  const options = { method, headers, signal };

  // These modules load on first use, since most runs make no request.
  const proxy = findProxy(url);
  if (proxy) {
    const { requestThroughProxy } = await import('./proxy.js');
    return requestThroughProxy(proxy, url, options);
  }
  const client = url.protocol === 'https:' ? await import('node:https') : await import('node:http');
  return client.request(url, options);
}

function streamBody(body: BodyStream, outgoing: ClientRequest, fail: (error: unknown) => void): void {
  async function* chunks(): AsyncGenerator<Uint8Array | string> {
    try {
      yield* body;
    } catch (error) {
      // Report the body's own error first. The request then fails too, with an error that does not say why.
      fail(error);
      throw error;
    }
  }
  pipeline(chunks(), outgoing).catch(fail);
}

/**
 * Sends one request, and resolves once the response's headers have arrived. The caller must read or destroy the body,
 * which is as the server sent it. No redirect is followed, and only `signal` limits the time.
 *
 * `onConnect` is called once there is a connection. Until then, the server cannot have acted on the request.
 */
export async function openRequest(
  request: HttpRequest,
  signal: AbortSignal,
  onConnect: () => void = () => {},
): Promise<IncomingMessage> {
  signal.throwIfAborted();
  const outgoing = await startRequest(request, signal);
  return new Promise((resolve, reject) => {
    outgoing.on('error', reject);
    outgoing.once('socket', (socket) => (socket.connecting ? socket.once('connect', onConnect) : onConnect()));
    outgoing.once('response', (response) => {
      // A server may refuse a request before all of its body has been sent.
      response.once('close', () => {
        if (!outgoing.writableFinished) outgoing.destroy();
      });
      resolve(response);
    });

    const { body } = request;
    if (body === undefined) outgoing.end();
    // Node would write the headers in the encoding of a string that follows them.
    else if (typeof body === 'string') outgoing.end(Buffer.from(body));
    else streamBody(body, outgoing, reject);
  });
}
