import { checkOptions, hideSecret, isRecord, PipelineError, rules, type OptionRule } from '@millrace/core';
import { CREDENTIALS_RULE, type Credentials } from '@millrace/storage';

export interface IcebergOptions {
  /** The REST catalog, without `/v1`. */
  catalogUrl: string;
  /** Which of the catalog's warehouses to use, where it has several. */
  warehouse?: string;
  /** A bearer token for the catalog. */
  token?: string;
  /** Signs in to the catalog with OAuth2 client credentials, and again whenever the token runs out. */
  oauth2?: {
    clientId: string;
    clientSecret: string;
    /** Default: the catalog's own `/v1/oauth/tokens`. */
    tokenUrl?: string;
    /** Default `'catalog'`. */
    scope?: string;
  };
  /**
   * Credentials for the store that holds the tables' files. Without keys here, Millrace uses those that the catalog
   * vends, or else the cloud SDK's own.
   */
  credentials?: Credentials;
}

const URL_RULE: OptionRule = {
  expected: 'a URL that starts with https:// or http://, with no user name or password',
  accepts: (value) => typeof value === 'string' && /^https?:\/\/[^@/]+(\/|$)/i.test(value) && URL.canParse(value),
};

/** A rule that fails shows the value. So this one lets a secret through, and `checkSecret` checks it instead. */
const SECRET_RULE: OptionRule = { expected: rules.text.expected, accepts: () => true };

/** Checks a secret without showing it, and keeps it out of logs and errors from now on. */
function checkSecret(name: string, value: unknown): void {
  if (value === undefined) return;
  if (!rules.text.accepts(value))
    throw new PipelineError('INVALID_OPTION', `iceberg(): "${name}" must be ${rules.text.expected}.`);
  hideSecret(name, value as string);
}

export function checkIcebergOptions(options: IcebergOptions): void {
  checkOptions(
    'iceberg()',
    options,
    {
      catalogUrl: URL_RULE,
      warehouse: rules.text,
      token: SECRET_RULE,
      oauth2: SECRET_RULE,
      credentials: CREDENTIALS_RULE,
    },
    ['catalogUrl'],
  );
  const { catalogUrl, token, oauth2 } = options;
  if (/[?#]/.test(catalogUrl))
    throw new PipelineError(
      'INVALID_OPTION',
      'iceberg(): "catalogUrl" must have no query. Name a warehouse with "warehouse".',
    );
  checkSecret('token', token);
  if (token !== undefined && /[^\x21-\x7e]/.test(token)) {
    throw new PipelineError(
      'INVALID_OPTION',
      'iceberg(): "token" has a space, a line break or another character that no token has. ' +
        'Give it alone, without "Bearer".',
    );
  }
  if (oauth2 === undefined) return;
  if (!isRecord(oauth2))
    throw new PipelineError(
      'INVALID_OPTION',
      'iceberg(): "oauth2" must be an object with "clientId" and "clientSecret".',
    );
  if (token !== undefined) throw new PipelineError('INVALID_OPTION', 'iceberg(): give "token" or "oauth2", not both.');
  checkOptions(
    'iceberg(): "oauth2"',
    oauth2,
    { clientId: rules.text, clientSecret: SECRET_RULE, tokenUrl: URL_RULE, scope: rules.text },
    ['clientId', 'clientSecret'],
  );
  checkSecret('clientSecret', oauth2.clientSecret);
}
