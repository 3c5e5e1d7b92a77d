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

export interface Trust {
  readonly keys: readonly HostKey[];
  readonly revoked: readonly HostKey[];
  /** Where they came from, for messages. */
  readonly source: string;
}

export const fingerprintOf = (key: Buffer): string =>
  `SHA256:${createHash('sha256').update(key).digest('base64').replace(/=$/, '')}`;

/** A fingerprint, or a public key with or without the words that a .pub file or `ssh-keyscan` puts around it. */
export function pinnedKey(text: string): HostKey | undefined {
  const [, type, key] = /(?:^|\s)((?:ssh|ecdsa)-\S+)\s+(AAAA[\w+/=]+)/.exec(text) ?? [];
  if (key) return { type, fingerprint: fingerprintOf(Buffer.from(key, 'base64')) };
  const fingerprint = /SHA256:[\w+/]{43}(?![\w+/])/.exec(text)?.[0];
  return fingerprint === undefined ? undefined : { fingerprint };
}

/** The first field of a known_hosts line: a hashed name, or patterns of which `!` ones rule a host out. */
function covers(field: string, host: string): boolean {
  const [, version, salt, hash] = field.split('|');
  if (version === '1')
    return (
      createHmac('sha1', Buffer.from(salt ?? '', 'base64'))
        .update(host)
        .digest('base64') === hash
    );
  const asRegExp = (pattern: string): RegExp =>
    new RegExp(
      `^${pattern.replace(/^!/, '').replace(/\W/g, (sign) => ({ '*': '.*', '?': '.' })[sign] ?? `\\${sign}`)}$`,
      'i',
    );
  const matching = field.split(',').filter((pattern) => asRegExp(pattern).test(host));
  return matching.length > 0 && !matching.some((pattern) => pattern.startsWith('!'));
}

export function keysInKnownHosts(text: string, host: string, port: number): Pick<Trust, 'keys' | 'revoked'> {
  const name = (port === 22 ? host : `[${host}]:${port}`).toLowerCase();
  const lines = [...text.matchAll(/^[ \t]*(?:(@\S+)[ \t]+)?([^#\s]\S*)[ \t]+(.+)/gm)].filter(([, , field]) =>
    covers(field!, name),
  );
  const marked = (wanted: string | undefined): HostKey[] =>
    lines.flatMap(([, marker, , key]) => (marker === wanted && pinnedKey(key!)) || []);
  return { keys: marked(undefined), revoked: marked('@revoked') };
}

export async function trustOf(
  host: string,
  port: number,
  hostKey: string | readonly string[] | undefined,
  knownHosts: string | undefined,
): Promise<Trust> {
  if (hostKey !== undefined)
    return { keys: [hostKey].flat().map((text) => pinnedKey(text)!), revoked: [], source: '"hostKey"' };
  const paths = knownHosts ? [knownHosts] : [join(homedir(), '.ssh', 'known_hosts'), '/etc/ssh/ssh_known_hosts'];
  const read = (path: string): Promise<string> =>
    readFile(path, 'utf8').catch((error: unknown) => {
      if (!knownHosts && systemErrorCode(error) === 'ENOENT') return '';
      throw new PipelineError(
        'INVALID_OPTION',
        `Cannot read the known hosts in ${path} (${systemErrorCode(error)}). Correct "knownHosts", or give "hostKey".`,
      );
    });
  return { ...keysInKnownHosts((await Promise.all(paths.map(read))).join('\n'), host, port), source: paths[0]! };
}

export function untrusted(server: string, fingerprint: string, { keys, revoked, source }: Trust): PipelineError {
  const problem = revoked.some((key) => key.fingerprint === fingerprint)
    ? `which ${source} marks as revoked`
    : keys.length > 0
      ? `which is not the one in ${source}. The key was changed, or this is another server`
      : `and ${source} does not know this server`;
  const advice = 'If the server\'s owner confirms that fingerprint, give it as "hostKey" in "credentials".';
  return new PipelineError(
    'ACCESS_DENIED',
    `${server} shows the host key ${fingerprint}, ${problem}. No password or key was sent. ${advice}`,
  );
}
