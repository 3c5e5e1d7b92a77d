import { importPeer, PipelineError } from '@millrace/core';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { homedir } from 'node:os';
import { join } from 'node:path';
import type * as Ssh from 'ssh2';
import { StoreError } from '../remote/errors.js';
import { computeFingerprint, loadTrustedKeys, untrustedKeyError, type TrustedKeys } from './host-keys.js';
import type { SftpServer } from './sftp-address.js';

type SshLibrary = Pick<typeof Ssh, 'Client' | 'utils'>;

/** The algorithms that prove each type of host key. */
const ALGORITHMS = {
  'ssh-ed25519': ['ssh-ed25519'],
  'ecdsa-sha2-nistp256': ['ecdsa-sha2-nistp256'],
  'ecdsa-sha2-nistp384': ['ecdsa-sha2-nistp384'],
  'ecdsa-sha2-nistp521': ['ecdsa-sha2-nistp521'],
  'ssh-rsa': ['rsa-sha2-512', 'rsa-sha2-256', 'ssh-rsa'],
} satisfies Record<string, Ssh.ServerHostKeyAlgorithm[]>;

type HostKeyType = keyof typeof ALGORITHMS;

/** One connection. Its socket never keeps the process alive: the timer of a request under way does. */
export interface SshSession {
  readonly sftp: Ssh.SFTPWrapper;
  /** Aborts when the connection is gone. */
  readonly lost: AbortSignal;
  close(): void;
}

async function listAuthMethods(
  ssh: SshLibrary,
  { username, password, privateKey, passphrase, agent }: SftpServer,
): Promise<Ssh.AnyAuthMethod[]> {
  const isPrivateKey = (text: string): boolean => {
    const key = ssh.utils.parseKey(text, passphrase);
    return !(key instanceof Error) && key.isPrivateKey();
  };
  if (privateKey && !isPrivateKey(privateKey)) {
    throw new PipelineError(
      'ACCESS_DENIED',
      '"credentials" for sftp://: "privateKey" must be the text of a private key, ' +
        'with the right "passphrase" if it has one.',
    );
  }
  const usesDefaults = !password && !privateKey && !agent;
  const agentSocket = usesDefaults ? process.env['SSH_AUTH_SOCK'] : agent;
  const defaultKeyNames = usesDefaults ? ['id_ed25519', 'id_ecdsa', 'id_rsa'] : [];
  const readKey = (name: string): Promise<string> => readFile(join(homedir(), '.ssh', name), 'utf8').catch(() => '');
  const defaultKeys = await Promise.all(defaultKeyNames.map(readKey));
  const keys = privateKey ? [privateKey] : defaultKeys.filter(isPrivateKey);
  const authMethods: Ssh.AnyAuthMethod[] = keys.map((key) => ({ type: 'publickey', username, key, passphrase }));
  if (agentSocket) authMethods.unshift({ type: 'agent', username, agent: agentSocket });
  if (!password) return authMethods;
  // Many servers ask for the password as the one question of a dialogue.
  const prompt: Ssh.KeyboardInteractiveAuthMethod['prompt'] = (_name, _instructions, _language, questions, answer) =>
    answer(questions.map(() => password));
  return [...authMethods, { type: 'password', username, password }, { type: 'keyboard-interactive', username, prompt }];
}

class UnknownKeyError extends Error {
  constructor(readonly key: Buffer) {
    super('unknown host key');
  }
}

function connectOnce(
  ssh: SshLibrary,
  { host, port, username }: SftpServer,
  authMethods: Ssh.AnyAuthMethod[],
  trusted: TrustedKeys,
  keyTypes: readonly HostKeyType[],
  signal: AbortSignal,
): Promise<SshSession> {
  return new Promise((resolve, reject) => {
    const lost = new AbortController();
    // Requests are small and wait for each other, so Nagle's algorithm would slow them many times over.
    const sock = connect({ host, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: 30_000 }).unref();
    const fail = (error: unknown): void => {
      reject(error);
      lost.abort(new StoreError('transient', 'the connection was lost'));
      sock.destroy();
    };
    const drop = (): void => fail(new StoreError('transient', 'the connection was lost'));
    const hostVerifier = (key: Buffer): boolean => {
      const isShownKey = ({ fingerprint }: { fingerprint: string }): boolean => fingerprint === computeFingerprint(key);
      if (trusted.keys.some(isShownKey) && !trusted.revoked.some(isShownKey)) return true;
      reject(new UnknownKeyError(key));
      return false;
    };
    signal.addEventListener('abort', drop);
    sock.on('end', drop).on('close', drop);
    const client = new ssh.Client();
    client.on('error', (error) => {
      // After an agent that fails, the next method is tried.
      if (error.level === 'agent') return;
      fail(
        error.level === 'client-authentication'
          ? new StoreError('denied', `the server did not let "${username}" sign in`)
          : error,
      );
    });
    client.on('ready', () =>
      client.sftp((error, sftp) => {
        if (error) return fail(error);
        signal.removeEventListener('abort', drop);
        resolve({ sftp: sftp.on('error', drop).on('end', drop).on('close', drop), lost: lost.signal, close: drop });
      }),
    );
    const serverHostKey = keyTypes.flatMap((type) => ALGORITHMS[type]);
    client.connect({
      sock,
      username,
      hostVerifier,
      algorithms: { serverHostKey },
      authHandler: [{ type: 'none', username }, ...authMethods],
      readyTimeout: 0,
    });
  });
}

/** Nothing is sent to a server until it has proved a key that is known. */
export async function openSession(server: SftpServer, signal: AbortSignal): Promise<SshSession> {
  const ssh = (await importPeer('sftp://', 'ssh2', () => import('ssh2'))).default;
  const authMethods = await listAuthMethods(ssh, server);
  const trusted = await loadTrustedKeys(server.host, server.port, server.hostKey, server.knownHosts);
  // A server has keys of several types, and shows the first that it is asked for. So known types are asked for first.
  const isKnown = (type: string): boolean => trusted.keys.some((key) => key.type === type);
  const allTypes = Object.keys(ALGORITHMS) as HostKeyType[];
  let keyTypes = [...allTypes.filter(isKnown), ...allTypes.filter((type) => !isKnown(type))];
  const hasBareFingerprint = trusted.keys.some(({ type }) => !type);
  let refusal: PipelineError | undefined;
  for (;;) {
    try {
      signal.throwIfAborted();
      return await connectOnce(ssh, server, authMethods, trusted, keyTypes, signal);
    } catch (error) {
      // After a refused key, a failed handshake means only that the server has no key of another type.
      if (refusal && (error as Ssh.ClientErrorExtensions).level === 'handshake') throw refusal;
      if (!(error instanceof UnknownKeyError)) throw error;
      refusal ??= untrustedKeyError(server.origin, computeFingerprint(error.key), trusted);
      // A bare fingerprint may be that of another of the server's keys. A key starts with its type, after a length.
      const shown = error.key.subarray(4).toString('latin1');
      const otherTypes = keyTypes.filter((type) => !shown.startsWith(type));
      if (!hasBareFingerprint || otherTypes.length === 0 || otherTypes.length === keyTypes.length) throw refusal;
      keyTypes = otherTypes;
    }
  }
}
