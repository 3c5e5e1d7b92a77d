// The calls of the Iceberg REST catalog protocol.
import { isRecord } from '@millrace/core';
import type { TableCommit, IcebergProperties, IcebergSchema, TableMetadata } from '../format/metadata.js';
import type { IcebergOptions } from '../options.js';
import { CatalogError, exactJson, hasStatus, reasonOf, send } from './http.js';
import { SignIn } from './sign-in.js';
import { hasKeys, type StorageGrant } from './vended.js';

export interface LoadedTable extends StorageGrant {
  readonly 'metadata-location'?: string | null;
  readonly metadata: TableMetadata;
}

export interface NewTable {
  readonly name: string;
  readonly schema: IcebergSchema;
  readonly location?: string;
  readonly properties: IcebergProperties;
  readonly 'stage-create': boolean;
}

type Config = Partial<Record<'defaults' | 'overrides', IcebergProperties>>;
type Method = 'GET' | 'POST' | 'DELETE';

function missing(error: unknown): undefined {
  if (!hasStatus(error, 404)) throw error;
  return undefined;
}

/** A namespace is given as a dataset, whose dots part its levels. */
export class Catalog {
  readonly root: string;
  private readonly signIn: SignIn;
  private configured: Promise<IcebergProperties> | undefined;

  constructor(readonly options: IcebergOptions) {
    this.root = options.catalogUrl.replace(/\/+$/, '');
    this.signIn = new SignIn(options, this.root);
  }

  config(): Promise<IcebergProperties> {
    const { warehouse } = this.options;
    const query = warehouse === undefined ? '' : `?warehouse=${encodeURIComponent(warehouse)}`;
    return (this.configured ??= this.request<Config>('give its configuration', 'GET', `config${query}`).then(
      (config) => ({ ...config.defaults, ...config.overrides }),
      (error: unknown) => {
        this.configured = undefined;
        throw hasStatus(error, 400, 404)
          ? new CatalogError(`${error.message} Check "warehouse", and that "catalogUrl" is what comes before /v1.`, 400)
          : error;
      },
    ));
  }

  async namespaces(): Promise<string[]> {
    return (await this.list<string[]>('list its namespaces', await this.pathOf(), 'namespaces')).map((levels) =>
      levels.join('.'),
    );
  }

  /** One that exists is no error. */
  async createNamespace(namespace: string): Promise<void> {
    // Whoever may write to a namespace need not be allowed to create one.
    if (await this.request(`look up the namespace "${namespace}"`, 'GET', await this.pathOf(namespace)).catch(missing))
      return;
    await this.request(`create the namespace "${namespace}"`, 'POST', await this.pathOf(), {
      namespace: namespace.split('.'),
      properties: {},
    }).catch((error: unknown) => {
      if (!hasStatus(error, 409)) throw error;
    });
  }

  async tables(namespace: string): Promise<string[]> {
    const found = await this.list<{ name: string }>(
      `list the tables of "${namespace}"`,
      `${await this.pathOf(namespace)}/tables`,
      'identifiers',
    ).catch(missing);
    return (found ?? []).map(({ name }) => name);
  }

  async load(namespace: string, table: string): Promise<LoadedTable | undefined> {
    return this.request<LoadedTable>(
      `look up "${namespace}.${table}"`,
      'GET',
      await this.pathOf(namespace, table),
    ).catch(missing);
  }

  async create(namespace: string, table: NewTable): Promise<LoadedTable> {
    return this.request(`create "${namespace}.${table.name}"`, 'POST', `${await this.pathOf(namespace)}/tables`, table);
  }

  async commit(namespace: string, table: string, commit: TableCommit, signal: AbortSignal): Promise<LoadedTable> {
    const identifier = { namespace: namespace.split('.'), name: table };
    return this.request(
      `commit to "${namespace}.${table}"`,
      'POST',
      await this.pathOf(namespace, table),
      { identifier, ...commit },
      signal,
    );
  }

  /** With its files, unless the catalog is set up to refuse that. */
  async drop(namespace: string, table: string, signal: AbortSignal): Promise<void> {
    const path = await this.pathOf(namespace, table);
    const drop = (query: string): Promise<unknown> =>
      this.request(`drop "${namespace}.${table}"`, 'DELETE', path + query, undefined, signal).catch(missing);
    await drop('?purgeRequested=true').catch((error: unknown) =>
      hasStatus(error, 400, 403) ? drop('') : Promise.reject(error),
    );
  }

  private async pathOf(namespace?: string, table?: string): Promise<string> {
    const { prefix, 'namespace-separator': separator = '%1F' } = await this.config();
    const levels = namespace?.split('.').map(encodeURIComponent).join(separator);
    return [prefix?.replace(/^\/|\/$/g, ''), 'namespaces', levels, table && `tables/${encodeURIComponent(table)}`]
      .filter(Boolean)
      .join('/');
  }

  private async list<Item>(action: string, path: string, member: string): Promise<Item[]> {
    const items: Item[] = [];
    let token: unknown = '';
    do {
      const page = await this.request<Record<string, unknown>>(
        action,
        'GET',
        `${path}?pageToken=${encodeURIComponent(token as string)}`,
      );
      for (const item of (page[member] ?? []) as Item[]) items.push(item);
      token = page['next-page-token'];
    } while (token);
    return items;
  }

  private async request<Body>(
    action: string,
    method: Method,
    path: string,
    body?: object,
    signal?: AbortSignal,
    isSecondTry: boolean = false,
  ): Promise<Body> {
    const who = `The Iceberg catalog at ${this.root}`;
    const token = await this.signIn.token();
    const headers = {
      accept: 'application/json',
      ...(body && { 'content-type': 'application/json' }),
      ...(token && { authorization: `Bearer ${token}` }),
      ...(!hasKeys(this.options.credentials) && { 'x-iceberg-access-delegation': 'vended-credentials' }),
    };
    const answer = await send(
      who,
      `${this.root}/v1/${path}`,
      { method, headers, ...(body && { body: exactJson(body) }) },
      signal,
    );
    const { status } = answer;
    if (status < 300 && (isRecord(answer.body) || method === 'DELETE')) return answer.body as Body;
    if (status < 300)
      throw new CatalogError(`${who} answered with something other than JSON. Check "catalogUrl".`, status);
    const isSignedOut = status === 401 || status === 419;
    if (isSignedOut && !isSecondTry && this.signIn.forget(token))
      return this.request(action, method, path, body, signal, true);
    const cure = isSignedOut
      ? ' Check "token" or "oauth2".'
      : status === 403
        ? ' Grant that right to whoever "token" or "oauth2" signs in.'
        : '';
    throw new CatalogError(`${who} would not ${action} (${reasonOf(answer)}).${cure}`, status);
  }
}
