import { either, isRecord, oneOf, PipelineError, rules, type OptionRule } from '@millrace/core';
import { Scope } from '@millrace/streams';
import { EventEmitter, once } from 'node:events';
import { bodyOf, isSuccess, quoteOf, type Answer } from './exchange.js';
import { checkVariant, textsByName, type Variant } from './options.js';
import { Pace } from './pace.js';
import { failure, headersOf, hide, invalid, urlOf, withParams } from './request.js';
import { Transport, type Policy, type SignIn } from './transport.js';
import type { RestAuth } from './types.js';

const anyText: OptionRule = { expected: 'a string', accepts: (value) => typeof value === 'string' };

const VARIANTS: Readonly<Record<RestAuth['type'], Variant>> = {
  bearer: [{ token: either(rules.text, rules.callable) }, ['token']],
  basic: [{ username: anyText, password: anyText }, ['username', 'password']],
  'api-key': [{ key: rules.text, name: rules.text, in: oneOf('header', 'query') }, ['key']],
  oauth2: [
    {
      tokenUrl: rules.text,
      clientId: rules.text,
      clientSecret: rules.text,
      scope: rules.text,
      params: textsByName,
      in: oneOf('header', 'body'),
    },
    ['tokenUrl', 'clientId', 'clientSecret'],
  ],
};

interface Token {
  readonly value: string;
  /** On the clock of `Date`, which goes on while the machine sleeps. */
  readonly renewAt: number;
}

function withHeaders(given: Record<string, string>): SignIn {
  const headers = headersOf(given);
  return { apply: (url) => Promise.resolve({ url, headers }) };
}

function basic(username: string, password: string): SignIn {
  hide('password', password);
  // Some APIs take their key as the user name, with no password or a token one such as `x`.
  if (password === '' || (password.length === 1 && username.length > 8)) hide('username', username);
  return withHeaders({ authorization: `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}` });
}

function inQuery(name: string, key: string): SignIn {
  return {
    apply: (url) => Promise.resolve({ url: withParams(url, { [name]: key }), headers: new Headers() }),
    strip: (url) => (url.searchParams.getAll(name).includes(key) ? withParams(url, { [name]: null }) : url),
  };
}

/** Bearer tokens that run out. All who need one wait for the same fetch, which stops when the last of them does. */
class Tokens implements SignIn {
  private token: Token | undefined;
  private fetching: { readonly scope: Scope; readonly events: EventEmitter } | undefined;

  constructor(private readonly fetchToken: (signal: AbortSignal) => Promise<Token>) {}

  async apply(url: URL, signal: AbortSignal): ReturnType<SignIn['apply']> {
    const token = this.token && Date.now() < this.token.renewAt ? this.token : await this.next(signal);
    const expire = (): void => {
      // A refusal of an older token says nothing of this one.
      if (this.token === token) this.token = undefined;
    };
    return { url, headers: headersOf({ authorization: `Bearer ${token.value}` }), expire };
  }

  private async next(signal: AbortSignal): Promise<Token> {
    signal.throwIfAborted();
    const fetching = (this.fetching ??= this.start());
    try {
      return ((await once(fetching.events, 'token', { signal })) as [Token])[0];
    } finally {
      if (this.fetching === fetching && fetching.events.listenerCount('token') === 0) {
        this.fetching = undefined;
        fetching.scope.close();
      }
    }
  }

  private start(): NonNullable<Tokens['fetching']> {
    const scope = new Scope(new AbortController().signal);
    const events = new EventEmitter().setMaxListeners(0).on('error', () => {});
    // At once, since a request that joined a fetch which has ended would wait for ever.
    const end = (event: 'token' | 'error', result: unknown): void => {
      if (this.fetching?.events === events) this.fetching = undefined;
      events.emit(event, result);
    };
    this.fetchToken(scope.signal).then(
      (token) => end('token', (this.token = token)),
      (error: unknown) => end('error', error),
    );
    return { scope, events };
  }
}

function usersTokens(give: () => string | Promise<string>): SignIn {
  return new Tokens(async () => {
    const value: unknown = await give();
    if (typeof value !== 'string' || value === '')
      throw invalid('restClient() auth: the "token" function must give a string that is not empty.');
    return { value, renewAt: Infinity };
  });
}

function grantIn(answer: Answer): Record<string, unknown> {
  try {
    const body = bodyOf(answer);
    return isRecord(body) ? body : {};
  } catch {
    // That error would quote the body, which may hold a token in some other form.
    return {};
  }
}

function oauth2(auth: Extract<RestAuth, { type: 'oauth2' }>, base: URL, policy: Policy): SignIn {
  const { clientId, clientSecret, scope, params } = auth;
  hide('clientSecret', clientSecret);
  const url = urlOf(base, auth.tokenUrl);
  const isInBody = auth.in === 'body';
  const signIn = isInBody ? withHeaders({}) : basic(encodeURIComponent(clientId), encodeURIComponent(clientSecret));
  const transport = new Transport({ origin: url.origin, headers: new Headers(), signIn, pace: new Pace() }, policy);
  const fields = {
    grant_type: 'client_credentials',
    ...(scope && { scope }),
    ...params,
    ...(isInBody && { client_id: clientId, client_secret: clientSecret }),
  };
  const request = {
    method: 'POST',
    url,
    headers: new Headers(),
    body: new URLSearchParams(fields),
    isIdempotent: true,
    allowStatus: [400, 401],
  };
  return new Tokens(async (signal) => {
    const askedAt = Date.now();
    const answer = await transport.send(request, signal);
    if (!isSuccess(answer)) {
      const cure = `Check "clientId", "clientSecret" and "scope", and whether the server wants in: '${isInBody ? 'header' : 'body'}'.`;
      throw failure('ACCESS_DENIED', request, `gave ${answer.status} and no token. ${cure}${quoteOf(answer)}`);
    }
    const { access_token: value, expires_in: seconds } = grantIn(answer);
    if (typeof value !== 'string' || value === '')
      throw failure(
        'ACCESS_DENIED',
        request,
        `gave ${answer.status}, but no JSON with an "access_token". Check "tokenUrl".`,
      );
    const lifeMs = Number(seconds) * 1000 || Infinity;
    return { value, renewAt: askedAt + lifeMs - Math.min(lifeMs / 10, 60_000) };
  });
}

export function signInOf(auth: RestAuth | undefined, base: URL, policy: Policy): SignIn {
  if (auth === undefined) return withHeaders({});
  if (!isRecord(auth))
    throw new PipelineError(
      'INVALID_OPTION',
      `restClient(): "auth" must be an object such as { type: 'bearer', token }.`,
    );
  checkVariant('restClient() auth', auth, VARIANTS);
  switch (auth.type) {
    case 'bearer':
      return typeof auth.token === 'string'
        ? withHeaders({ authorization: `Bearer ${auth.token}` })
        : usersTokens(auth.token);
    case 'basic':
      return basic(auth.username, auth.password);
    case 'api-key':
      hide('key', auth.key);
      return auth.in === 'query'
        ? inQuery(auth.name ?? 'api_key', auth.key)
        : withHeaders({ [auth.name ?? 'X-API-Key']: auth.key });
    case 'oauth2':
      return oauth2(auth, base, policy);
  }
}
