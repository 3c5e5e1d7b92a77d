// OAuth2's client credentials grant (RFC 6749, section 4.4).
import { hideSecret, isRecord } from '@millrace/core';
import { basicAuthorization } from '../http/basic-auth.js';
import type { HttpResponse } from '../http/send.js';
import { isSuccessStatus } from '../retry/transient.js';
import { TokenCache } from './token-cache.js';

export interface OAuth2Client {
  readonly clientId: string;
  readonly clientSecret: string;
  readonly scope?: string | undefined;
  /** More fields for the token request, such as `audience`. */
  readonly params?: Readonly<Record<string, string>> | undefined;
  /** Where the token request carries the id and the secret. A header has them as basic authentication. */
  readonly credentialsIn: 'header' | 'body';
}

interface TokenRequest {
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string;
}

/** The caller's way to the token URL, with its own retries and its own words for failures. */
export interface TokenEndpoint<Response extends HttpResponse> {
  post(request: TokenRequest, signal: AbortSignal): Promise<Response>;
  /** The error for a response without a token. If that is a success, its body may hold one in another form. */
  explainRefusal(response: Response): Error;
}

/** A token is renewed when a tenth of its life is left, or this much if that is less. */
const MAX_RENEWAL_MARGIN_MS = 60_000;

function buildTokenRequest({ clientId, clientSecret, scope, params, credentialsIn }: OAuth2Client): TokenRequest {
  const headers: Record<string, string> = {
    accept: 'application/json',
    'content-type': 'application/x-www-form-urlencoded',
  };
  const form = new URLSearchParams({ grant_type: 'client_credentials', ...(scope && { scope }), ...params });
  hideSecret('clientSecret', clientSecret.trim());
  if (credentialsIn === 'body') {
    form.set('client_id', clientId);
    form.set('client_secret', clientSecret);
  } else {
    const authorization = basicAuthorization(encodeURIComponent(clientId), encodeURIComponent(clientSecret));
    hideSecret('authorization', authorization.slice('Basic '.length));
    headers['authorization'] = authorization;
  }
  return { headers, body: form.toString() };
}

function parseGrant({ status, bytes }: HttpResponse): Record<string, unknown> {
  if (!isSuccessStatus(status)) return {};
  try {
    const body: unknown = JSON.parse(new TextDecoder().decode(bytes));
    return isRecord(body) ? body : {};
  } catch {
    // The parser's error would quote the body.
    return {};
  }
}

/** Tokens for a client, each fetched when it is first needed. */
export function oauth2Tokens<Response extends HttpResponse>(
  client: OAuth2Client,
  endpoint: TokenEndpoint<Response>,
): TokenCache {
  const request = buildTokenRequest(client);
  return new TokenCache(async (signal) => {
    const requestedAt = Date.now();
    const response = await endpoint.post(request, signal);
    const { access_token: value, expires_in: seconds } = parseGrant(response);
    if (typeof value !== 'string' || value === '') throw endpoint.explainRefusal(response);
    const lifetimeMs = Number(seconds) > 0 ? Number(seconds) * 1000 : Infinity;
    const marginMs = Math.min(lifetimeMs / 10, MAX_RENEWAL_MARGIN_MS);
    return { value, renewAt: requestedAt + lifetimeMs - marginMs };
  });
}
