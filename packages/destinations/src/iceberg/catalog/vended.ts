// The keys to a table's files that a catalog hands out with the table.
import type { Credentials } from '@millrace/storage';
import type { IcebergProperties } from '../format/metadata.js';

export interface StorageGrant {
  readonly config?: IcebergProperties | null;
  readonly 'storage-credentials'?: readonly { readonly prefix: string; readonly config: IcebergProperties }[] | null;
}

/** A location as the stores take it. */
export interface Place {
  readonly scheme: 's3' | 'gs' | 'az' | 'file';
  /** Of the whole bucket, container or disk. */
  readonly bucketUrl: string;
  readonly name: string;
  /** For Azure, as in `shop.dfs.core.windows.net`. */
  readonly host?: string;
}

/** These say where a store is, and not who uses it. */
const ADDRESS = ['endpoint', 'region', 'forcePathStyle', 'accountName', 'projectId'];
/** Keys whose end the catalog does not tell are taken to last this long. */
const USUAL_LIFE_MS = 15 * 60_000;

const defined = (members: object): Credentials =>
  Object.fromEntries(Object.entries(members).filter(([, value]) => value !== undefined && value !== ''));

export const hasKeys = (credentials: Credentials = {}): boolean =>
  Object.keys(defined(credentials)).some((name) => !ADDRESS.includes(name));

/** The properties for a location: the catalog's, then the table's, then those with the longest prefix that fits. */
export function propertiesFor(location: string, ofCatalog: IcebergProperties, grant: StorageGrant): IcebergProperties {
  const fitting = (grant['storage-credentials'] ?? [])
    .filter(({ prefix }) => location.startsWith(prefix))
    .sort((a, b) => b.prefix.length - a.prefix.length);
  return { ...ofCatalog, ...grant.config, ...fitting[0]?.config };
}

function vendedFor({ scheme, host = '' }: Place, properties: IcebergProperties): [address: object, keys: object] {
  if (scheme === 'gs')
    return [
      { endpoint: properties['gcs.service.host'], projectId: properties['gcs.project-id'] },
      { accessToken: properties['gcs.oauth2.token'] },
    ];
  if (scheme === 'az') {
    const accountName = host.split('.')[0];
    const sasToken =
      properties[`adls.sas-token.${host}`] ??
      properties[`adls.sas-token.${accountName}`] ??
      properties['adls.sas-token'];
    return [{ accountName, endpoint: `https://${host.replace('.dfs.', '.blob.')}` }, { sasToken }];
  }
  const pathStyle = properties['s3.path-style-access'];
  return [
    {
      endpoint: properties['s3.endpoint'],
      region: properties['s3.region'] ?? properties['client.region'],
      forcePathStyle: pathStyle && pathStyle === 'true',
    },
    {
      accessKeyId: properties['s3.access-key-id'],
      secretAccessKey: properties['s3.secret-access-key'],
      sessionToken: properties['s3.session-token'],
    },
  ];
}

/** The user's own keys stand alone. An address of theirs, with no keys, wins over the catalog's. */
export function credentialsFor(place: Place, properties: IcebergProperties, given: Credentials = {}): Credentials {
  if (place.scheme === 'file') return {};
  const [address, keys] = vendedFor(place, properties);
  if ('connectionString' in defined(given)) return given;
  return { ...defined(address), ...(!hasKeys(given) && defined(keys)), ...defined(given) };
}

/** When to ask for new keys: halfway through their life, so that an upload does not outlast them. */
export function planRenewal(grant: StorageGrant, now: number): number {
  const all = [grant.config ?? {}, ...(grant['storage-credentials'] ?? []).map(({ config }) => config)].flatMap(
    (properties) => Object.entries(properties),
  );
  const ends = all
    .filter(([name]) => /expires-at|^expiration-time$/.test(name))
    .map(([, value]) => Number(value))
    .filter(Number.isFinite);
  if (ends.length > 0) return (now + Math.min(...ends)) / 2;
  return all.some(([name]) => /^(s3\.session-token|gcs\.oauth2\.token|adls\.sas-token)/.test(name))
    ? now + USUAL_LIFE_MS / 2
    : Infinity;
}
