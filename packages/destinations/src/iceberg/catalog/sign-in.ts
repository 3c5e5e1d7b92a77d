import { hideSecret, isRecord } from '@millrace/core';
import type { IcebergOptions } from '../options.js';
import { CatalogError, reasonOf, send } from './http.js';

/** A token is renewed once this share of its life has passed. */
const USABLE_SHARE = 0.9;

interface Grant {
  readonly token: string;
  readonly renewAt: number;
}

/** The catalog's bearer token. It sets no timer: a token is renewed when it is next needed. */
export class SignIn {
  private grant: Grant | undefined;
  private asking: Promise<Grant> | undefined;

  constructor(
    private readonly options: IcebergOptions,
    private readonly root: string,
  ) {}

  async token(): Promise<string | undefined> {
    const { token, oauth2 } = this.options;
    if (!oauth2) return token;
    if (this.grant && Date.now() < this.grant.renewAt) return this.grant.token;
    this.grant = await (this.asking ??= this.ask(oauth2).finally(() => (this.asking = undefined)));
    return this.grant.token;
  }

  /** Forgets a token that the catalog refused, and tells whether another can be had. */
  forget(token: string | undefined): boolean {
    if (this.grant?.token === token) this.grant = undefined;
    return this.options.oauth2 !== undefined;
  }

  private async ask({
    clientId,
    clientSecret,
    tokenUrl = `${this.root}/v1/oauth/tokens`,
    scope = 'catalog',
  }: NonNullable<IcebergOptions['oauth2']>): Promise<Grant> {
    const who = `The OAuth2 server at ${tokenUrl.split('?')[0]}`;
    const asked = Date.now();
    const form = new URLSearchParams({
      grant_type: 'client_credentials',
      client_id: clientId,
      client_secret: clientSecret,
      scope,
    });
    const answer = await send(who, tokenUrl, { method: 'POST', body: form, headers: { accept: 'application/json' } });
    const { access_token: token, expires_in: seconds } = isRecord(answer.body) ? answer.body : {};
    if (answer.status !== 200 || typeof token !== 'string') {
      const problem = `${who} gave no token for the client "${clientId}" (${reasonOf(answer)}). Check "clientId", "clientSecret", "scope" and "tokenUrl" in "oauth2".`;
      // OAuth2 reports a wrong secret or scope as 400.
      throw new CatalogError(problem, answer.status === 400 ? 401 : answer.status);
    }
    hideSecret('token', token);
    return { token, renewAt: Number(seconds) > 0 ? asked + Number(seconds) * 1000 * USABLE_SHARE : Infinity };
  }
}
