import { systemErrorCode } from '@millrace/core';

/** The code of an error for a proxy that could not reach the server just now. */
export const PROXY_UNAVAILABLE = 'ERR_PROXY_UNAVAILABLE';

/** An unknown host (ENOTFOUND) and a bad certificate are left out, since waiting cures neither. */
const TRANSIENT_SOCKET_CODES: ReadonlySet<string | undefined> = new Set([
  'EAI_AGAIN',
  'ECONNABORTED',
  'ECONNREFUSED',
  'ECONNRESET',
  'EHOSTDOWN',
  'EHOSTUNREACH',
  'ENETDOWN',
  'ENETUNREACH',
  'EPIPE',
  'ETIMEDOUT',
  'ERR_SOCKET_CONNECTION_TIMEOUT',
  'ERR_STREAM_PREMATURE_CLOSE',
  PROXY_UNAVAILABLE,
  // These come from clients that are built on `fetch`.
  'UND_ERR_BODY_TIMEOUT',
  'UND_ERR_CONNECT_TIMEOUT',
  'UND_ERR_HEADERS_TIMEOUT',
  'UND_ERR_SOCKET',
]);

/** Whether the error, or one of its causes, is a connection that was refused, cut or timed out, and may work later. */
export function isTransientSocketError(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  return TRANSIENT_SOCKET_CODES.has(systemErrorCode(error)) || isTransientSocketError(error.cause);
}

export const isSuccessStatus = (status: number): boolean => status >= 200 && status < 300;

/** Whether the same request may succeed later: after a timeout, throttling or a server error but "not implemented". */
export function isTransientStatus(status: number): boolean {
  return status === 408 || status === 429 || (status >= 500 && status !== 501);
}
