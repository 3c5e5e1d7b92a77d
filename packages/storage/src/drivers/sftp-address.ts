import { hideSecret, PipelineError } from '@millrace/core';
import { unescape } from 'node:querystring';
import type { SftpCredentials } from '../credentials.js';
import { checkFolder } from '../names.js';

export interface SftpServer extends SftpCredentials {
  readonly host: string;
  readonly port: number;
  readonly username: string;
  /** Such as `sftp://example.com:2222`. */
  readonly origin: string;
}

/** `root` is the path without its first slash. One that starts with `~/` lies below the user's home. */
export function parseSftpUrl(bucketUrl: string, credentials: SftpCredentials): { server: SftpServer; root: string } {
  // A folder's name may hold `#` and `?`, and the URL has no use for a query or a fragment.
  const escaped = bucketUrl.replace(/[#?]/g, encodeURIComponent);
  const url = URL.canParse(escaped) ? new URL(escaped) : undefined;
  const username = credentials.username ?? unescape(url?.username ?? '');
  // A password with a bare `/` would make the user a host, and the rest of it a folder.
  const hasStrayPassword = url && !url.username && url.port && url.pathname.includes('@');
  if (!url?.hostname || !username || hasStrayPassword) {
    const advice =
      'The user may be in "credentials" instead, and a password is safer there. Write an @ in a folder as %40.';
    throw new PipelineError('INVALID_OPTION', `"bucketUrl" must look like sftp://user@host:22/folder. ${advice}`);
  }
  const password = credentials.password ?? (unescape(url.password) || undefined);
  if (url.password) hideSecret('password', unescape(url.password));
  const hostname = url.hostname.toLowerCase();
  const port = Number(url.port || 22);
  const origin = `sftp://${hostname}${port === 22 ? '' : `:${port}`}`;
  return {
    server: { ...credentials, host: hostname.replace(/^\[|\]$/g, ''), port, username, password, origin },
    root: checkFolder(unescape(url.pathname).slice(1)),
  };
}
