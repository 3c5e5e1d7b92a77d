import { hasStrayPassword, hideSecret, PipelineError } from '@millrace/connector';
import { unescape } from 'node:querystring';
import { OWNER } from './options.js';

/** Where a database is. Only `url` may hold a password. */
export interface MongoAddress {
  readonly url: string;
  /** What messages call the database. */
  readonly label: string;
  readonly database: string;
  /** The names of the URL's parameters, in lower case. */
  readonly parameters: readonly string[];
}

const URL_PARTS = /^(?<scheme>mongodb(?:\+srv)?:\/\/)(?<signIn>[^/?#@]*@)?(?<hosts>[^/?#@]+)(?<rest>[/?].*)?$/s;
const HOST = /^(?:\[[\da-f:.]+\]|[^:]+)(?::\d+)?$/i;

const refuse = (problem: string): PipelineError => new PipelineError('INVALID_OPTION', `${OWNER}: ${problem}`);

function hideParameters({ searchParams }: URL): void {
  for (const [name, value] of searchParams) {
    if (/password/i.test(name)) hideSecret('database password', value);
    const token = /AWS_SESSION_TOKEN:([^,]+)/i.exec(value)?.[1];
    if (token) hideSecret('session token', token);
  }
}

/** Reads the `url` option. No message repeats it: in a malformed URL, nothing shows which part is the password. */
export function parseAddress(given: string, givenDatabase: string | undefined): MongoAddress {
  const url = given.trim();
  if (!/^mongodb(?:\+srv)?:\/\//.test(url))
    throw refuse('"url" must start with mongodb:// or mongodb+srv://, as in mongodb://user:password@host/database.');

  const { scheme, signIn = '', hosts = '', rest = '' } = URL_PARTS.exec(url)?.groups ?? {};
  // MongoDB takes a list of hosts, and the URL standard does not.
  const standard = `${scheme}${signIn}host${rest}`;
  const isValid = hosts.split(',').every((host) => HOST.test(host)) && URL.canParse(standard);
  const parsed = isValid ? new URL(standard) : undefined;
  if (!parsed || hasStrayPassword(parsed)) {
    throw refuse(
      '"url" is not a valid URL. Its form is mongodb://user:password@host:port/database. ' +
        'Pass a user or password that has @, :, /, ? or # through encodeURIComponent.',
    );
  }
  if (parsed.password) for (const form of [standard, url]) hideSecret('database password', form);
  hideParameters(parsed);

  const database = givenDatabase ?? unescape(parsed.pathname.slice(1));
  if (database === '') throw refuse('give a "database", or end "url" with its name.');
  const parameters = [...parsed.searchParams.keys()].map((name) => name.toLowerCase());
  return { url, label: `${hosts}/${database}`, database, parameters };
}
