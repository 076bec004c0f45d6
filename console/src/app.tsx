import { Uploads } from "./files/uploads.tsx";
import { FleetPage } from "./fleet/page.tsx";
import { SnapshotsPage } from "./fleet/snapshots.tsx";
import { InstancePage } from "./instance/page.tsx";
import { can, login, logOut, state } from "./login.ts";
import { LoginPage } from "./login-page.tsx";
import { href, instanceHref, route } from "./router.ts";
import { isInstanceId } from "./sdk.ts";
import { switchTheme, theme } from "./theme.ts";
import { Button } from "./ui/button.tsx";
import { OpenedDialog } from "./ui/dialog.tsx";
import { Logo } from "./ui/icon.tsx";
import { type Action, Menu } from "./ui/menu.tsx";
import { Boundary, Empty, Loading, NotAllowed } from "./ui/states.tsx";
import { Toasts } from "./ui/toasts.tsx";
import "./app.css";

export function App() {
  const { login, failure } = state.value;
  if (failure) return <LoginPage failure={failure} />;
  if (!login) return <Loading what="the console" />;
  return (
    <>
      <TopBar />
      <main class="fill">
        <Boundary key={route.value.path.slice(0, 2).join("/")}>
          <View />
        </Boundary>
      </main>
      <OpenedDialog />
      <div class="corner">
        <Toasts />
        <Uploads />
      </div>
    </>
  );
}

function TopBar() {
  const { tenant, scopes, instance, token } = login();
  const isSnapshots = route.value.path[0] === "snapshots";
  const name = tenant === "0" ? "Operator" : tenant;
  const leave: Action = { label: "Log out", icon: "leave", run: logOut };
  const about = (
    <dl class="account">
      <dt>Tenant</dt>
      <dd>{tenant === "0" ? "The operator, who sees every tenant" : tenant}</dd>
      <dt>Scopes{instance && ", for one instance"}</dt>
      <dd>{scopes.join(", ") || "None"}</dd>
    </dl>
  );
  return (
    <header class="top-bar">
      <a class="brand" href={instance ? instanceHref(instance) : href([])} aria-label="Towline">
        <Logo />
        <span>Towline</span>
      </a>
      {can("instances") && (
        <nav aria-label="Sections">
          <a href={href([])} aria-current={!isSnapshots}>
            Instances
          </a>
          <a href={href(["snapshots"])} aria-current={isSnapshots}>
            Snapshots
          </a>
        </nav>
      )}
      <span class="push" />
      <Button
        kind="quiet"
        icon={theme.value === "dark" ? "sun" : "moon"}
        label={`Switch to the ${theme.value === "dark" ? "light" : "dark"} theme`}
        onClick={switchTheme}
      />
      <Menu label="Account" icon="user" heading={about} actions={token ? [leave] : []}>
        <span class="clipped">{name}</span>
      </Menu>
    </header>
  );
}

function View() {
  const [section, id = "", view] = route.value.path;
  if (section === "instances" && isInstanceId(id)) return <InstancePage id={id} view={view} />;
  if (!section || section === "snapshots") {
    if (!can("instances")) return <NotAllowed scope="instances" />;
    return section ? <SnapshotsPage /> : <FleetPage />;
  }
  return (
    <Empty icon="search" title="There is no such page">
      <a class="button" href={href([])}>
        Go to the instances
      </a>
    </Empty>
  );
}
