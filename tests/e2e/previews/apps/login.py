"""A Flask app whose pages need a login."""

import secrets

from flask import Flask, redirect, request, url_for
from flask_login import LoginManager, UserMixin, current_user, login_required, login_user

app = Flask(__name__)
app.secret_key = secrets.token_hex()
logins = LoginManager(app)
logins.login_view = "login"


@logins.user_loader
class User(UserMixin):
    def __init__(self, name):
        self.id = name


@app.route("/login", methods=["GET", "POST"])
def login():
    if request.method == "GET":
        return '<form method="post"><input name="name"><button>Log in</button></form>'
    login_user(User(request.form["name"]))
    # This names the host that the app believes it has.
    return redirect(url_for("account", _external=True))


@app.route("/")
def home():
    # Flask adds the final slash with a redirect of its own.
    return redirect("/account")


@app.route("/account/")
@login_required
def account():
    return {"user": current_user.id}
