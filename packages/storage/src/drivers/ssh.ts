import { importPeer, PipelineError } from '@millrace/core';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { homedir } from 'node:os';
import { join } from 'node:path';
import type * as Ssh from 'ssh2';
import { StoreError } from '../remote/driver.js';
import { fingerprintOf, trustOf, untrusted, type Trust } from './host-keys.js';
import type { SftpServer } from './sftp-address.js';

type Library = Pick<typeof Ssh, 'Client' | 'utils'>;

/** The algorithms that prove each type of host key. */
const ALGORITHMS: Record<string, Ssh.ServerHostKeyAlgorithm[]> = {
  'ssh-ed25519': ['ssh-ed25519'],
  'ecdsa-sha2-nistp256': ['ecdsa-sha2-nistp256'],
  'ecdsa-sha2-nistp384': ['ecdsa-sha2-nistp384'],
  'ecdsa-sha2-nistp521': ['ecdsa-sha2-nistp521'],
  'ssh-rsa': ['rsa-sha2-512', 'rsa-sha2-256', 'ssh-rsa'],
};

/** One connection. Its socket never keeps the process alive: the timer of a request under way does. */
export interface Session {
  readonly sftp: Ssh.SFTPWrapper;
  /** Aborts when the connection is gone. */
  readonly lost: AbortSignal;
  close(): void;
}

async function waysToSignIn(
  ssh: Library,
  { username, password, privateKey, passphrase, agent }: SftpServer,
): Promise<Ssh.AnyAuthMethod[]> {
  const isPrivateKey = (text: string): boolean => {
    const key = ssh.utils.parseKey(text, passphrase);
    return !(key instanceof Error) && key.isPrivateKey();
  };
  if (privateKey && !isPrivateKey(privateKey)) {
    throw new PipelineError(
      'ACCESS_DENIED',
      '"credentials" for sftp://: "privateKey" must be the text of a private key, with the right "passphrase" if it has one.',
    );
  }
  const isLeftOpen = !password && !privateKey && !agent;
  const socket = isLeftOpen ? process.env['SSH_AUTH_SOCK'] : agent;
  const usual = (isLeftOpen ? ['id_ed25519', 'id_ecdsa', 'id_rsa'] : []).map((name) =>
    readFile(join(homedir(), '.ssh', name), 'utf8').catch(() => ''),
  );
  const keys = privateKey ? [privateKey] : (await Promise.all(usual)).filter(isPrivateKey);
  const ways: Ssh.AnyAuthMethod[] = keys.map((key) => ({ type: 'publickey', username, key, passphrase }));
  if (socket) ways.unshift({ type: 'agent', username, agent: socket });
  if (!password) return ways;
  // Many servers ask for the password as the one question of a dialogue.
  const prompt: Ssh.KeyboardInteractiveAuthMethod['prompt'] = (_name, _instructions, _language, questions, answer) =>
    answer(questions.map(() => password));
  return [...ways, { type: 'password', username, password }, { type: 'keyboard-interactive', username, prompt }];
}

class UnknownKey extends Error {
  constructor(readonly key: Buffer) {
    super('unknown host key');
  }
}

function open(
  ssh: Library,
  { host, port, username }: SftpServer,
  ways: Ssh.AnyAuthMethod[],
  trust: Trust,
  types: readonly string[],
  signal: AbortSignal,
): Promise<Session> {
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
      const isThis = ({ fingerprint }: { fingerprint: string }): boolean => fingerprint === fingerprintOf(key);
      if (trust.keys.some(isThis) && !trust.revoked.some(isThis)) return true;
      reject(new UnknownKey(key));
      return false;
    };
    signal.addEventListener('abort', drop);
    sock.on('end', drop).on('close', drop);
    const client = new ssh.Client();
    client.on('error', (error) => {
      // After an agent that fails, the next way is tried.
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
    const serverHostKey = types.flatMap((type) => ALGORITHMS[type]!);
    client.connect({
      sock,
      username,
      hostVerifier,
      algorithms: { serverHostKey },
      authHandler: [{ type: 'none', username }, ...ways],
      readyTimeout: 0,
    });
  });
}

/** Nothing is sent to a server until it has proved a key that is known. */
export async function openSession(server: SftpServer, signal: AbortSignal): Promise<Session> {
  const ssh = (await importPeer('sftp://', 'ssh2', () => import('ssh2'))).default;
  const [ways, trust] = [
    await waysToSignIn(ssh, server),
    await trustOf(server.host, server.port, server.hostKey, server.knownHosts),
  ];
  const isKnown = (type: string): number => Number(trust.keys.some((key) => key.type === type));
  // A server has keys of several types, and shows the first that it is asked for.
  let types = Object.keys(ALGORITHMS).sort((a, b) => isKnown(b) - isKnown(a));
  for (let refusal: PipelineError | undefined; ;) {
    try {
      signal.throwIfAborted();
      return await open(ssh, server, ways, trust, types, signal);
    } catch (error) {
      if (!(error instanceof UnknownKey))
        throw refusal && (error as Ssh.ClientErrorExtensions).level === 'handshake' ? refusal : error;
      refusal ??= untrusted(server.origin, fingerprintOf(error.key), trust);
      // A bare fingerprint may be that of the server's next key. A key starts with the length and name of its type.
      const left = types.filter((type) => !error.key.subarray(4).toString('latin1').startsWith(type));
      if (trust.keys.every(({ type }) => type) || left.length === 0 || left.length === types.length) throw refusal;
      types = left;
    }
  }
}
