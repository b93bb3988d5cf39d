// Who is signed in, and so which controls the pages show. The API enforces the roles by itself.

const ROLES = ["viewer", "member", "admin", "operator"];

/** `identity` is the latest answer of `GET /v1/me`, or null until there is one. */
export const session = { identity: null };

/** Whether the user has `role`, or a higher one. */
export const hasRole = (role) => ROLES.indexOf(session.identity?.role) >= ROLES.indexOf(role);
