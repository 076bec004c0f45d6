# Read by a login shell that Towline starts. It puts back the PATH that /etc/profile replaces.

# This file came as descriptor 9.
exec 9<&-

towline_path=${TOWLINE_LOGIN_PATH:-$PATH}
towline_profiles=${TOWLINE_LOGIN_PROFILES-}
if [ -n "${TOWLINE_LOGIN_HOOK-}" ] && [ "${ENV-}" = "$TOWLINE_LOGIN_HOOK" ]; then
    if [ -n "${TOWLINE_LOGIN_ENV-}" ]; then ENV=$TOWLINE_LOGIN_ENV; else unset ENV; fi
    # A shell expands this name before it opens the file.
    eval "towline_env=\"${ENV-}\""
fi
unset TOWLINE_LOGIN_PATH TOWLINE_LOGIN_PROFILES TOWLINE_LOGIN_HOOK TOWLINE_LOGIN_ENV

# bash was started in POSIX mode, in which it reads this file and no other.
if [ -n "$towline_profiles" ]; then
    set +o posix
    shopt -u inherit_errexit 2>/dev/null
    if [ "${HISTFILE-}" = ~/.sh_history ]; then HISTFILE=~/.bash_history; fi
    towline_env=
    if [ -r /etc/profile ]; then . /etc/profile; fi
fi

# What a profile has put ahead of the system's directories stays ahead, and the rest goes behind.
case ":$PATH:" in
*":$towline_path:"*) ;;
*)
    towline_rest=$PATH: towline_new= towline_is_ahead=1
    while [ -n "$towline_rest" ]; do
        towline_entry=${towline_rest%%:*} towline_rest=${towline_rest#*:}
        case $towline_entry in
        /bin | /sbin | /usr/bin | /usr/sbin | /usr/local/bin | /usr/local/sbin) towline_is_ahead= ;;
        esac
        case ":$towline_path::" in
        *":$towline_entry:"*) ;;
        *) if [ -n "$towline_is_ahead" ]; then towline_new=$towline_new$towline_entry:; else towline_path=$towline_path:$towline_entry; fi ;;
        esac
    done
    PATH=$towline_new$towline_path
    ;;
esac
unset towline_path towline_rest towline_new towline_is_ahead towline_entry

# What the shell would have read in place of this file.
if [ -n "$towline_profiles" ]; then
    if [ -r ~/.bash_profile ]; then . ~/.bash_profile
    elif [ -r ~/.bash_login ]; then . ~/.bash_login
    elif [ -r ~/.profile ]; then . ~/.profile
    fi
elif [ -r "${towline_env-}" ]; then
    . "$towline_env"
fi
unset towline_profiles towline_env
