import {
  checkOptions,
  either,
  hasStrayPassword,
  hideSecret,
  PipelineError,
  rules,
  WRITE_DISPOSITIONS,
  type Destination,
} from '@millrace/core';
import { unescape } from 'node:querystring';
import type { ConnectionOptions } from 'node:tls';
import { MAX_NAME_BYTES } from './dialect.js';
import { isTransient } from './errors.js';

export interface PostgresOptions {
  /** `true` for TLS with the system's authorities, or the options of Node's `tls.connect`, such as `ca`. In place of `sslmode` in the URL. */
  readonly ssl?: boolean | ConnectionOptions;
}

function parse(url: unknown): URL {
  // A URL for a socket may have a user and no host, which `URL` does not allow.
  const text = typeof url === 'string' ? url.replace(/^([^/]*\/\/[^/]*@)\//, '$1localhost/') : '';
  if (/^postgres(?:ql)?:\/\//.test(text) && URL.canParse(text) && !hasStrayPassword(new URL(text)))
    return new URL(text);
  const cure = 'Write a special character in the password as a percent escape, as encodeURIComponent does.';
  throw new PipelineError(
    'INVALID_OPTION',
    `postgres() takes a URL such as postgres://user:password@host:5432/database. ${cure}`,
  );
}

/** With the driver's defaults filled in, so that it is the same wherever it means the same database. */
function idOf({ hostname, port, pathname, username, searchParams }: URL): string {
  const { PGHOST, PGPORT, PGDATABASE, PGUSER, USER } = process.env;
  const host = searchParams.get('host') || unescape(hostname) || PGHOST || 'localhost';
  const database =
    unescape(pathname.slice(1)) || PGDATABASE || searchParams.get('user') || unescape(username) || PGUSER || USER;
  return `postgres:${host}:${searchParams.get('port') || port || PGPORT || 5432}/${database}`;
}

/** A PostgreSQL database. A dataset is a schema, `public` by default. It needs the packages `pg` and `pg-copy-streams`. */
export function postgres(url: string, options: PostgresOptions = {}): Destination {
  const parsed = parse(url);
  checkOptions('postgres()', options, { ssl: either(rules.flag, rules.object) });
  const { ssl } = options;
  // The driver would let the URL win without a word.
  const rival = [...parsed.searchParams.keys()].find((name) => name.startsWith('ssl'));
  if (ssl !== undefined && rival)
    throw new PipelineError(
      'INVALID_OPTION',
      `postgres(): the URL has "${rival}" and the options have "ssl". Keep one of them.`,
    );
  if (parsed.password) hideSecret('Postgres password', parsed.href);
  const tls = typeof ssl === 'object' ? ssl : {};
  for (const value of [parsed.searchParams.get('password'), process.env.PGPASSWORD, tls.passphrase])
    if (value) hideSecret('Postgres password', value);
  if (typeof tls.key === 'string') hideSecret('Postgres key', tls.key);
  const id = idOf(parsed);
  return {
    id,
    abilities: {
      maxNameBytes: MAX_NAME_BYTES,
      widensIntegers: true,
      dispositions: WRITE_DISPOSITIONS,
      commitsTogether: true,
      matchesKeySets: true,
      holdsNul: false,
      maxColumns: 1600,
      reservedColumns: ['tableoid', 'xmin', 'cmin', 'xmax', 'cmax', 'ctid'],
      // Postgres goes on to 294276, past the end of a JavaScript Date.
      years: [-4712, 275_759],
    },
    connect: async (connectOptions) =>
      (await import('./client.js')).PostgresClient.connect({ id, url, ssl }, connectOptions),
    isTransient,
  };
}
