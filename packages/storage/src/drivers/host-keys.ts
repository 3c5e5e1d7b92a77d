import { PipelineError, systemErrorCode } from '@millrace/core';
import { createHash, createHmac } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';

export interface HostKey {
  readonly fingerprint: string;
  /** Such as `ssh-ed25519`. A bare fingerprint does not tell. */
  readonly type?: string;
}

export interface TrustedKeys {
  readonly keys: readonly HostKey[];
  readonly revoked: readonly HostKey[];
  /** Where the keys came from, for messages. */
  readonly source: string;
}

export const computeFingerprint = (key: Buffer): string =>
  `SHA256:${createHash('sha256').update(key).digest('base64').replace(/=$/, '')}`;

/** Reads a fingerprint, or a public key with or without the words that a .pub file or `ssh-keyscan` puts around it. */
export function parseHostKey(text: string): HostKey | undefined {
  const [, type, key] = /(?:^|\s)((?:ssh|ecdsa)-\S+)\s+(AAAA[\w+/=]+)/.exec(text) ?? [];
  if (key) return { type, fingerprint: computeFingerprint(Buffer.from(key, 'base64')) };
  const fingerprint = /SHA256:[\w+/]{43}(?![\w+/])/.exec(text)?.[0];
  return fingerprint === undefined ? undefined : { fingerprint };
}

/** `*` and `?` are wildcards, and every other sign is literal. */
function matchesPattern(pattern: string, host: string): boolean {
  const wildcards: Record<string, string> = { '*': '.*', '?': '.' };
  const source = pattern.replace(/\W/g, (sign) => wildcards[sign] ?? `\\${sign}`);
  return new RegExp(`^${source}$`, 'i').test(host);
}

/** The first field of a known_hosts line is a hashed name, or patterns of which those with `!` rule a host out. */
function matchesHostField(field: string, host: string): boolean {
  const [, hashVersion, salt = '', hash] = field.split('|');
  if (hashVersion === '1')
    return createHmac('sha1', Buffer.from(salt, 'base64')).update(host).digest('base64') === hash;
  const matching = field.split(',').filter((pattern) => matchesPattern(pattern.replace(/^!/, ''), host));
  return matching.length > 0 && !matching.some((pattern) => pattern.startsWith('!'));
}

/** An optional marker such as `@revoked`, the hosts, and the key. */
const KNOWN_HOSTS_LINE = /^[ \t]*(?:(@\S+)[ \t]+)?([^#\s]\S*)[ \t]+(.+)/gm;

export function keysInKnownHosts(text: string, host: string, port: number): Pick<TrustedKeys, 'keys' | 'revoked'> {
  const name = (port === 22 ? host : `[${host}]:${port}`).toLowerCase();
  const keys: HostKey[] = [];
  const revoked: HostKey[] = [];
  for (const [, marker, hosts = '', keyText = ''] of text.matchAll(KNOWN_HOSTS_LINE)) {
    const key = matchesHostField(hosts, name) ? parseHostKey(keyText) : undefined;
    if (key && marker === undefined) keys.push(key);
    if (key && marker === '@revoked') revoked.push(key);
  }
  return { keys, revoked };
}

async function readKnownHosts(path: string, isOptional: boolean): Promise<string> {
  try {
    return await readFile(path, 'utf8');
  } catch (error) {
    const code = systemErrorCode(error);
    if (isOptional && code === 'ENOENT') return '';
    const advice = 'Correct "knownHosts", or give "hostKey".';
    throw new PipelineError('INVALID_OPTION', `Cannot read the known hosts in ${path} (${code}). ${advice}`);
  }
}

export async function loadTrustedKeys(
  host: string,
  port: number,
  hostKey: string | readonly string[] | undefined,
  knownHosts: string | undefined,
): Promise<TrustedKeys> {
  if (hostKey !== undefined) {
    const keys = [hostKey].flat().flatMap((text) => parseHostKey(text) ?? []);
    return { keys, revoked: [], source: '"hostKey"' };
  }
  const source = knownHosts || join(homedir(), '.ssh', 'known_hosts');
  const paths = knownHosts ? [source] : [source, '/etc/ssh/ssh_known_hosts'];
  const texts = await Promise.all(paths.map((path) => readKnownHosts(path, !knownHosts)));
  return { ...keysInKnownHosts(texts.join('\n'), host, port), source };
}

function describeMismatch(fingerprint: string, { keys, revoked, source }: TrustedKeys): string {
  if (revoked.some((key) => key.fingerprint === fingerprint)) return `which ${source} marks as revoked`;
  if (keys.length === 0) return `and ${source} does not know this server`;
  return `which is not the one in ${source}. The key was changed, or this is another server`;
}

export function untrustedKeyError(server: string, fingerprint: string, trusted: TrustedKeys): PipelineError {
  const problem = `${server} shows the host key ${fingerprint}, ${describeMismatch(fingerprint, trusted)}.`;
  const advice = `If the server's owner confirms that fingerprint, give it as "hostKey" in "credentials".`;
  return new PipelineError('ACCESS_DENIED', `${problem} No password or key was sent. ${advice}`);
}
