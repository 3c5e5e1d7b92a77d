import { hasStrayPassword, hideSecret, PipelineError } from '@millrace/core';
import { basename, resolve } from 'node:path';
import { unescape } from 'node:querystring';
import { fileURLToPath } from 'node:url';

/** Where a database is. Only `location` may hold a password. */
export interface Address {
  readonly kind: 'postgres' | 'mysql' | 'sqlite';
  /** For the driver: a URL, or a file's path. */
  readonly location: string;
  /** For messages. */
  readonly label: string;
  readonly database: string;
  /** The function that was given it, such as `sqlTable()`. */
  readonly owner: string;
}

const SERVERS = new Map<string, Address['kind']>([
  ['postgres', 'postgres'],
  ['postgresql', 'postgres'],
  ['mysql', 'mysql'],
  ['mariadb', 'mysql'],
]);

function fileOf(text: string): string | undefined {
  if (/^file:\/\/\//i.test(text)) return fileURLToPath(text);
  return /^sqlite3?:(?:\/\/)?(.+)$/is.exec(text)?.[1] ?? (/^[^:@=]+\.(?:db|sqlite3?)$/i.test(text) ? text : undefined);
}

/** No message repeats the text: in one that is malformed, nothing shows which part is the password. */
export function addressOf(owner: string, given: string): Address {
  const text = given.trim();
  const file = fileOf(text);
  if (file !== undefined)
    return {
      kind: 'sqlite',
      location: resolve(file),
      label: resolve(file),
      database: basename(file).replace(/(?<=.)\.\w+$/, ''),
      owner,
    };
  // A URL with no host, as for a socket, is one that pg takes and the URL standard does not.
  const standard = text.replace(/^([^/]*\/\/[^/]*@)(?=\/)/, '$1localhost');
  const url = URL.canParse(standard) ? new URL(standard) : undefined;
  const kind = SERVERS.get(/^(\w+):\/\//.exec(text)?.[1]?.toLowerCase() ?? '');
  if (!kind)
    throw new PipelineError(
      'INVALID_OPTION',
      `${owner}: "url" must start with postgres://, mysql://, mariadb:// or sqlite:, as in postgres://user:password@host/database.`,
    );
  if (!url || hasStrayPassword(url)) {
    const cure =
      'Its form is scheme://user:password@host:port/database. Pass a user, password or database name that has @, /, ? or # through encodeURIComponent.';
    throw new PipelineError('INVALID_OPTION', `${owner}: "url" is not a valid URL. ${cure}`);
  }
  if (url.password) hideSecret('database password', standard);
  for (const [name, value] of url.searchParams) if (/password/i.test(name)) hideSecret('database password', value);
  // mysql2 would go on without TLS.
  const ignored =
    kind === 'mysql' &&
    [...url.searchParams.keys()].find(
      (name) => name !== 'ssl' && /^(?:ssl|tls|use_?ssl|require_?ssl)[\w-]*$/i.test(name),
    );
  if (ignored)
    throw new PipelineError(
      'INVALID_OPTION',
      `${owner}: the MySQL driver has no "${ignored}". For TLS, end "url" with ?ssl={"verifyIdentity":true}.`,
    );
  const database = unescape(url.pathname.slice(1));
  return { kind, location: text, label: `${url.searchParams.get('host') ?? url.host}/${database}`, database, owner };
}
